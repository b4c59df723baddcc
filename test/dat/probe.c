/* dat_probe LIBDAT2 [NAME...]: opens and queries each adapter and prints the result; with no name,
 * lists them. libdat2 is loaded afresh, with RTLD_LOCAL, for each name, unless
 * PROBE_KEEP_LOADED is set. With PROBE_DAT_1 it asks for DAT 1.2. */
#include <dat2/dat_ib_extensions.h>
#include <dlfcn.h>
#include <stdlib.h>

#define CALL(name) ((__typeof__(&(name)))dlsym(library, #name))

static void list(void* library) {
  static DAT_PROVIDER_INFO entries[128];
  DAT_PROVIDER_INFO* pointers[128];
  DAT_COUNT count = 0;
  for (int i = 0; i < 128; ++i) pointers[i] = &entries[i];
  CALL(dat_registry_list_providers)(128, &count, pointers);
  for (int i = 0; i < count; ++i) puts(entries[i].ia_name);
}

static DAT_RETURN try_query(void* library, char* name) {
  DAT_IA_HANDLE ia;
  DAT_IA_ATTR attr;
  const DAT_RETURN code =
      CALL(dat_extension_op)(NULL, DAT_IB_OPEN_QUERY_OP, name, &ia, DAT_IA_FIELD_ALL, &attr,
                             DAT_PROVIDER_FIELD_NONE, NULL);
  return code == DAT_SUCCESS ? CALL(dat_extension_op)(ia, DAT_IB_CLOSE_QUERY_OP) : code;
}

static void try_adapter(void* library, char* name) {
  DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
  DAT_IA_HANDLE ia;
  DAT_PZ_HANDLE pz;
  DAT_PZ_PARAM zone;
  const char* type;
  const char* subtype;
  const int old = getenv("PROBE_DAT_1") != NULL;
  DAT_RETURN code = CALL(dat_ia_openv)(name, 8, &evd, &ia, old ? 1 : 2, old ? 2 : 0, DAT_FALSE);
  if (code == DAT_SUCCESS) code = CALL(dat_pz_create)(ia, &pz);
  if (code == DAT_SUCCESS) code = CALL(dat_pz_query)(pz, DAT_PZ_FIELD_ALL, &zone);
  /* The provider can give the right handle only if it found this copy of libdat2. */
  if (code == DAT_SUCCESS && zone.ia_handle != ia) code = DAT_INVALID_HANDLE;
  if (code == DAT_SUCCESS) code = CALL(dat_ia_close)(ia, DAT_CLOSE_ABRUPT_FLAG);
  if (code == DAT_SUCCESS) code = try_query(library, name);
  CALL(dat_strerror)(code, &type, &subtype);
  printf("%s%s%s\n", type, *subtype ? " " : "", subtype);
}

int main(int argc, char** argv) {
  int next = 2;
  if (argc < 2) return 2;
  do {
    void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) return fprintf(stderr, "%s\n", dlerror()), 1;
    if (argc == 2) {
      list(library);
    } else {
      try_adapter(library, argv[next]);
    }
    if (getenv("PROBE_KEEP_LOADED") == NULL) dlclose(library);
  } while (++next < argc);
  return 0;
}
