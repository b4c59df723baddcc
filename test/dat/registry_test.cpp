#include "registry.hpp"

// The registry runs inits and finis one at a time, so this needs no lock.
extern "C" void test_provider_event(const char* what, const char* detail) {
  provider_events.append(what).append("(").append(detail).append(")");
}

BOOST_FIXTURE_TEST_SUITE(registry, Registry)

BOOST_AUTO_TEST_CASE(a_provider_lives_from_first_open_to_last_close) {
  load(conf_line("a", "one") + conf_line("b", "two"));
  DAT_IA_HANDLE ia[4];
  BOOST_TEST((open("a", ia[0]) | open("a", ia[1]) | open("b", ia[2])) == kOk);
  BOOST_TEST(events() == "init(one)init(two)");
  BOOST_TEST(close(ia[0]) == kOk);
  BOOST_TEST(close(ia[0]) == kBadIa);
  BOOST_TEST(open("b", ia[3]) == kOk);
  BOOST_TEST((ia[1] == DAT_UL_TO_IA_HANDLE(2) && ia[2] == DAT_UL_TO_IA_HANDLE(3) &&
              ia[3] == DAT_UL_TO_IA_HANDLE(1)));
  BOOST_TEST(CALL(dat_ia_close)(ia[1], DAT_CLOSE_GRACEFUL_FLAG) == code(DAT_INVALID_STATE));
  BOOST_TEST(events() == "");
  BOOST_TEST((close(ia[1]) | close(ia[2])) == kOk);
  BOOST_TEST(is_loaded(TEST_PROVIDER));
  BOOST_TEST(close(ia[3]) == kOk);
  BOOST_TEST(events() == "fini(a)fini(b)");
  BOOST_TEST(!is_loaded(TEST_PROVIDER));
  BOOST_TEST(said() == "");
}

BOOST_AUTO_TEST_CASE(handles_translate_both_ways) {
  load(conf_line("a"));
  DAT_IA_HANDLE ia = nullptr;
  DAT_IA_HANDLE pointer = nullptr;
  DAT_IA_HANDLE other = nullptr;
  BOOST_TEST_REQUIRE(open("a", ia) == kOk);
  BOOST_TEST((CALL(dats_get_ia_handle)(ia, &pointer) | CALL(dats_get_ia_handle)(pointer, &other)) ==
             kOk);
  BOOST_TEST((pointer != ia && other == ia));
  BOOST_TEST(CALL(dats_get_ia_handle)(&other, &other) == kBadIa);
  for (const int operation : {7, 0x7777}) {
    BOOST_TEST(CALL(dat_extension_op)(ia, operation, &(other = nullptr)) == kOk);
    BOOST_TEST(other == pointer);
  }
  BOOST_TEST(CALL(dat_pz_create)(pointer, &other) == code(DAT_NOT_IMPLEMENTED));
  BOOST_TEST(CALL(dat_pz_create)(&other, &other) == kBadIa);
  BOOST_TEST(CALL(dat_evd_create)(ia, 1, ia, DAT_EVD_DTO_FLAG, &other) ==
             code(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_CNO));
  BOOST_TEST(close(pointer) == kOk);
  BOOST_TEST(CALL(dats_get_ia_handle)(pointer, &other) == kBadIa);
}

BOOST_AUTO_TEST_CASE(keys_are_matched_and_misses_explained) {
  load(conf_line("a", "later", "u2.1 threadsafe default") + conf_line("a", "exact") +
       conf_line("b", "safe", "u2.1 threadsafe default") + conf_line("c") +
       conf_line("dapple", "", "u2.0 nonthreadsafe nondefault") + "dapple-soft u2.0\n");
  BOOST_TEST((open_and_close("a") | open_and_close("a", 2U, 0U, DAT_TRUE) | open_and_close("b")) ==
             kOk);
  BOOST_TEST(events() == "init(exact)fini(a)init(later)fini(a)init(safe)fini(b)");
  BOOST_TEST(said() == "");
  BOOST_TEST(open_and_close("c", 1U, 2U) == code(DAT_PROVIDER_NOT_FOUND, DAT_MAJOR_NOT_FOUND));
  expect_one_line("dat.conf:4: major version mismatch");
  BOOST_TEST(open_and_close("c", 2U, 1U) == code(DAT_PROVIDER_NOT_FOUND, DAT_MINOR_NOT_FOUND));
  expect_one_line("asks for 2.1");
  BOOST_TEST(open_and_close("c", 2U, 0U, DAT_TRUE) ==
             code(DAT_PROVIDER_NOT_FOUND, DAT_THREAD_SAFETY_NOT_FOUND));
  expect_one_line("asks for threadsafe");
  BOOST_TEST(open_and_close("dapple") == kNotFound);
  expect_one_line("nondefault");
  BOOST_TEST(open_and_close("dapple-soft") == kNotFound);
  expect_one_line("dat.conf:6: line skipped");
  BOOST_TEST(open_and_close("A\n\x1b") == kNotFound);
  expect_one_line("A\\x0a\\x1b: no such adapter in " + folder);
}

BOOST_AUTO_TEST_CASE(only_a_library_that_does_not_load_gives_way) {
  const std::string key = "u2.0 nonthreadsafe default";
  load(conf_line("a", "", key, "libnone.so") + conf_line("a", "second") + conf_line("a", "third") +
       conf_line("b", "", key, "libm.so.6") + conf_line("c", "unregistered") + conf_line("c"));
  DAT_HANDLE handle = nullptr;
  BOOST_TEST(CALL(dat_ia_openv)(std::string("a").data(), -1, &handle, &handle, 2, 0, DAT_FALSE) ==
             DAT_INTERNAL_ERROR);
  BOOST_TEST(events() == "init(second)fini(a)");
  expect_one_line("DAT_INTERNAL_ERROR");
  setenv("DAT_DBG_TYPE", "0x3", 1);  // so that these are not taken for a search
  BOOST_TEST(open_and_close("b") == kNotFound);
  expect_one_line("not a DAT provider");
  BOOST_TEST(open_and_close("c") == kNotFound);
  expect_one_line("registered no adapter");
  BOOST_TEST(!is_loaded(TEST_PROVIDER));
}

std::string broken_lines(std::initializer_list<const char*> names) {
  std::string text;
  for (const char* name : names) text += conf_line(name, "", "u2.0 nonthreadsafe default", "no.so");
  return text;
}

BOOST_AUTO_TEST_CASE(a_search_that_ends_in_an_open_says_one_line) {
  load(broken_lines({"a", "b"}) + conf_line("c", "unregistered") + conf_line("good"));
  for (int search = 0; search < 2; ++search) {
    for (const char* name : {"a", "b", "c"}) BOOST_TEST(open_and_close(name) == kNotFound);
    BOOST_TEST(open_and_close("good") == kOk);
    expect_one_line("dat_ia_open a: cannot load no.so");
  }
  load("");
  BOOST_TEST(said() == "");
}

BOOST_AUTO_TEST_CASE(a_bad_line_in_the_listing_is_the_line_of_the_search) {
  load("broken\n" + broken_lines({"a"}) + conf_line("good"));
  DAT_COUNT count = 0;
  CALL(dat_registry_list_providers)(0, &count, nullptr);
  BOOST_TEST(open_and_close("a") == kNotFound);
  BOOST_TEST(open_and_close("good") == kOk);
  load("");
  expect_one_line("dat.conf:1");
}

BOOST_AUTO_TEST_CASE(a_search_that_finds_nothing_gives_every_cause_in_the_end) {
  load(broken_lines({"a", "b"}));
  for (int retry = 0; retry < 2; ++retry) {
    BOOST_TEST(open_and_close("a") == kNotFound);
    expect_one_line("dat_ia_open a: cannot load");
  }
  BOOST_TEST(open_and_close("b") == kNotFound);
  BOOST_TEST(open_and_close("unlisted") == kNotFound);
  expect_one_line("unlisted: no such adapter");
  load("");
  expect_one_line("dat_ia_open b: cannot load");
}

BOOST_AUTO_TEST_CASE(a_provider_that_stays_registered_is_removed_with_its_library) {
  load(conf_line("forgetful"));
  BOOST_TEST((open_and_close("forgetful") | open_and_close("forgetful")) == kOk);
  BOOST_TEST(events() == "init(dev 1)fini(forgetful)init(dev 1)fini(forgetful)");
}

BOOST_AUTO_TEST_CASE(listing_gives_each_key_once_and_loads_nothing) {
  load(conf_line("z") + conf_line("a", "", "u1.2 threadsafe default") + conf_line("z") +
       conf_line("off", "", "u2.0 threadsafe nondefault") + "broken\n");
  const auto list = CALL(dat_registry_list_providers);
  DAT_PROVIDER_INFO info[2]{};
  DAT_PROVIDER_INFO* pointers[3] = {&info[0], &info[1], nullptr};
  DAT_COUNT count = -1;
  BOOST_TEST(list(0, &count, nullptr) == code(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1));
  BOOST_TEST(count == 2);
  BOOST_TEST(list(1, &count, pointers) == kOk);
  BOOST_TEST((count == 1 && info[1].ia_name[0] == '\0'));
  BOOST_TEST(list(3, &count, pointers) == kOk);
  BOOST_TEST((count == 2 && std::string(info[0].ia_name) + info[1].ia_name == "za"));
  BOOST_TEST((info[1].dapl_version_major == 1 && info[1].dapl_version_minor == 2 &&
              info[1].is_thread_safe));
  BOOST_TEST(list(2, &count, pointers + 1) == code(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3));
  BOOST_TEST(list(2, nullptr, pointers) == code(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
  BOOST_TEST(events() == "");
  expect_one_line("dat.conf:5");
}

BOOST_AUTO_TEST_CASE(a_provider_may_add_itself) {
  load("");
  static DAT_PROVIDER table{};
  static DAT_PROVIDER* adapter = &table;
  table.ia_open_func = [](char*, DAT_COUNT, DAT_HANDLE*, DAT_HANDLE* ia) {
    return *ia = &adapter, kOk;
  };
  table.ia_close_func = [](DAT_HANDLE, DAT_CLOSE_FLAGS) { return kOk; };
  const DAT_PROVIDER_INFO info{"own", 2, 0, DAT_TRUE};
  DAT_IA_HANDLE ia = nullptr;
  BOOST_TEST(CALL(dat_registry_add_provider)(&table, &info) == kOk);
  BOOST_TEST(CALL(dat_registry_add_provider)(&table, &info) ==
             code(DAT_PROVIDER_ALREADY_REGISTERED));
  BOOST_TEST(open("own", ia) == kOk);
  BOOST_TEST(CALL(dat_extension_op)(ia, 0) == code(DAT_NOT_IMPLEMENTED));
  BOOST_TEST(CALL(dat_registry_remove_provider)(&table, &info) == code(DAT_PROVIDER_IN_USE));
  BOOST_TEST((close(ia) | open_and_close("own")) == kOk);
  BOOST_TEST(CALL(dat_registry_remove_provider)(&table, &info) == kOk);
  BOOST_TEST(open("own", ia) == kNotFound);
}

BOOST_AUTO_TEST_CASE(an_open_query_holds_the_provider_until_it_is_closed) {
  load(conf_line("a"));
  const auto extension = CALL(dat_extension_op);
  DAT_IA_HANDLE ia = nullptr;
  BOOST_TEST(extension(nullptr, DAT_IB_OPEN_QUERY_OP, "none", &ia) == kNotFound);
  BOOST_TEST(DAT_GET_TYPE(extension(nullptr, DAT_IB_OPEN_QUERY_OP, "a", nullptr)) ==
             DAT_INVALID_PARAMETER);
  BOOST_TEST_REQUIRE(extension(nullptr, DAT_IB_OPEN_QUERY_OP, "a", &ia) == kOk);
  BOOST_TEST(events() == "init(dev 1)query(a)");
  BOOST_TEST(close(ia) == kBadIa);
  BOOST_TEST(extension(ia, DAT_IB_CLOSE_QUERY_OP) == kOk);
  BOOST_TEST(events() == "fini(a)");
  BOOST_TEST(extension(ia, DAT_IB_CLOSE_QUERY_OP) == kBadIa);
}

BOOST_AUTO_TEST_CASE(both_providers_are_asked_if_they_are_related) {
  load(conf_line("twin1") + conf_line("twin2") + conf_line("lone") + conf_line("mute"));
  DAT_HA_RELATIONSHIP answer{};
  const auto ask = [&](std::string a, std::string b) {
    return CALL(dat_registry_providers_related)(a.data(), b.data(), &answer);
  };
  BOOST_TEST((ask("twin1", "twin2") == kOk && answer == DAT_HA_TRUE));
  BOOST_TEST((ask("twin1", "lone") == kOk && answer == DAT_HA_CONFLICTING));
  BOOST_TEST((ask("mute", "lone") == kOk && answer == DAT_HA_FALSE));
  BOOST_TEST((ask("mute", "mute") == kOk && answer == DAT_HA_UNKNOWN));
  BOOST_TEST(ask("lone", "none") == kNotFound);
}

BOOST_AUTO_TEST_CASE(debug_variables_choose_what_is_said) {
  load(conf_line("a"));
  setenv("DAT_DBG_TYPE", "0x4", 1);
  BOOST_TEST(open_and_close("none") == kNotFound);
  expect_one_line("dat.conf:1: a is ");
  setenv("DAT_DBG_TYPE", "1", 1);
  setenv("DAT_DBG_DEST", "0", 1);
  BOOST_TEST(open_and_close("none") == kNotFound);
  BOOST_TEST(said() == "");
  setenv("DAT_DBG_DEST", "stdout", 1);
  BOOST_TEST(open_and_close("a") == code(DAT_INVALID_PARAMETER));
  expect_one_line("DAT_DBG_DEST must be");
}

BOOST_AUTO_TEST_CASE(an_unreadable_override_has_no_fallback) {
  load("");
  setenv("DAT_OVERRIDE", (folder + "/none").c_str(), 1);
  DAT_COUNT count = -1;
  CALL(dat_registry_list_providers)(0, &count, nullptr);
  BOOST_TEST(count == 0);
  expect_one_line("DAT_OVERRIDE");
  BOOST_TEST(open_and_close("a") == kNotFound);
  expect_one_line("/none: No such file");
}

BOOST_AUTO_TEST_SUITE_END()
