/* dat1_probe [MINOR NAME...]: opens each adapter as a DAT 1.MINOR program, and prints its address
 * or the error. With no name, it lists the adapters. */
#include <arpa/inet.h>
#include <dat/udat.h>
#include <stdio.h>
#include <stdlib.h>

static int list(void) {
  static DAT_PROVIDER_INFO entries[128];
  DAT_PROVIDER_INFO* pointers[128];
  DAT_COUNT count = 0;
  for (int i = 0; i < 128; ++i) pointers[i] = &entries[i];
  if (dat_registry_list_providers(128, &count, pointers) != DAT_SUCCESS) puts("failed");
  for (int i = 0; i < count; ++i) {
    printf("%s %u.%u\n", entries[i].ia_name, entries[i].dapl_version_major,
           entries[i].dapl_version_minor);
  }
  return 0;
}

static void try_adapter(char* name, DAT_UINT32 minor) {
  DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
  DAT_IA_HANDLE ia;
  DAT_IA_ATTR attributes;
  /* The headers of DAT 1.1 ask for thread safety. */
  DAT_RETURN code = dat_ia_openv(name, 8, &evd, &ia, 1, minor, minor < 2 ? DAT_TRUE : DAT_FALSE);
  if (code == DAT_SUCCESS) code = dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attributes, 0, NULL);
  if (code == DAT_SUCCESS) {
    puts(inet_ntoa(((struct sockaddr_in*)attributes.ia_address_ptr)->sin_addr));
  } else {
    const char* type;
    const char* subtype;
    dat_strerror(code, &type, &subtype);
    puts(*subtype != '\0' ? subtype : type);
  }
}

int main(int argc, char** argv) {
  if (argc < 3) return list();
  for (int i = 2; i < argc; ++i) try_adapter(argv[i], (DAT_UINT32)strtoul(argv[1], NULL, 10));
  return 0;
}
