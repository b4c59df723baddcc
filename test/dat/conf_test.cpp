#include <sys/stat.h>

#include <boost/test/unit_test.hpp>

#include "dat_conf/locate.hpp"
#include "scratch.hpp"

namespace {

using namespace std::string_literals;
using dapple::dat::parse_conf;

const std::string kLine = R"(ib0 u2.0 nonthreadsafe default libx.so.2 dapl.2.0 "mlx5_0 1" "")";

std::string changed(const std::string& from, const std::string& to) {
  return std::string(kLine).replace(kLine.find(from), from.size(), to);
}

template <typename Text>
std::string bytes_of(const Text& text, bool big_endian) {
  std::string bytes;
  for (const char32_t unit : text) {
    for (std::size_t i = 0; i < sizeof text[0]; ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof text[0] - 1 - i : i));
    }
  }
  return bytes;
}

dapple::dat::Entry only_entry(const std::string& text) {
  const auto contents = parse_conf(text);
  BOOST_TEST_REQUIRE(contents.bad_lines.empty(), text);
  BOOST_TEST_REQUIRE(contents.entries.size() == 1U, text);
  return contents.entries.front();
}

}  // namespace

BOOST_AUTO_TEST_SUITE(conf)

BOOST_AUTO_TEST_CASE(fields_are_read) {
  const auto entry = only_entry(
      "# a \"comment\n\n"
      R"("a b" u12.3 threadsafe nondefault x#y v.1.2 "\"\n\\ #" z)");
  BOOST_TEST(entry.name == "a b");
  BOOST_TEST(entry.major == 12U);
  BOOST_TEST(entry.minor == 3U);
  BOOST_TEST(entry.thread_safe);
  BOOST_TEST(!entry.is_default);
  BOOST_TEST(entry.library == "x#y");
  BOOST_TEST(entry.instance_data == "\"n\\ #");
  BOOST_TEST(entry.line == 3U);
}

BOOST_AUTO_TEST_CASE(every_spelling_gives_the_same_entry) {
  for (const std::string& text :
       {kLine, kLine + "\r\n", kLine + "\r", kLine + "\r\n\x1A", "\uFEFF" + kLine,
        "\f\t" + kLine + " \t", kLine + "# note", changed(" \"\"", ""),
        changed("u2.0 nonthreadsafe default", "U2.0 NonThreadSafe DEFAULT"),
        changed("default", "defaults"), changed("\"mlx5_0 1\"", "\u201Cmlx5_0\u00A01\u201D"),
        changed("\"mlx5_0 1\"",
                "\x93mlx5_0\xA0"
                "1\x94"),
        changed("\"mlx5_0 1\"", "'mlx5_0 1'"), changed("u2.0", "k2.0") + "\n" + kLine}) {
    const auto entry = only_entry(text);
    BOOST_TEST(entry.name + entry.library + entry.instance_data == "ib0libx.so.2mlx5_0 1", text);
    BOOST_TEST((entry.is_default && !entry.thread_safe && entry.major == 2), text);
  }
}

BOOST_AUTO_TEST_CASE(line_numbers_hold_with_any_ending) {
  for (const std::string end : {"\n", "\r\n", "\r", "\r\r\n"}) {
    BOOST_TEST(only_entry("#" + end + end + "\uFEFF" + kLine + end).line == 3U);
  }
}

BOOST_AUTO_TEST_CASE(wide_encodings_become_utf8) {
  const std::string name = "n\u00E0\u20AC\U0001F40E";
  const std::u16string tail16(kLine.begin() + 3, kLine.end());
  const std::u32string tail32(kLine.begin() + 3, kLine.end());
  BOOST_TEST(only_entry(changed("ib0", name)).name == name);
  for (const bool big : {false, true}) {
    for (const std::size_t skip : {0, 1}) {
      BOOST_TEST(only_entry(bytes_of((u"\uFEFFn\u00E0\u20AC\U0001F40E" + tail16).substr(skip), big))
                     .name == name);
      BOOST_TEST(only_entry(bytes_of((U"\uFEFFn\u00E0\u20AC\U0001F40E" + tail32).substr(skip), big))
                     .name == name);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_broken_wide_character_spoils_only_itself) {
  const std::u16string line16(kLine.begin(), kLine.end());
  const std::u32string line32(kLine.begin(), kLine.end());
  for (const bool big : {false, true}) {
    const std::u16string halves = u"\uFEFF# " + std::u16string{0xDC00, ' ', 0xD800} + u" .\n";
    BOOST_TEST(only_entry(bytes_of(halves + line16, big) + '\n').instance_data == "mlx5_0 1");
    BOOST_TEST(only_entry(bytes_of(U"\uFEFFn" + std::u32string{0x110000} + line32, big)).name ==
               "n\uFFFDib0");
  }
}

BOOST_AUTO_TEST_CASE(a_bad_line_names_its_fault_and_later_lines_count) {
  const std::pair<std::string, std::string> cases[] = {
      {changed("1\" \"\"", "1"), "missing closing quote in field 7"},
      {changed("1\"", "1"), "is a quote missing?"},
      {changed("1\" ", "1\"x "), "no space after"},
      {changed("\"mlx5_0 1\"", "mlx5_0 1"), "needs quotes"},
      {changed("\"mlx5_0 1\" \"\"", "mlx5_0 1"), "need quotes"},
      {"ib0 u2.0", "only 2"},
      {changed("u2.0", "2.0"), "field 2"},
      {changed("u2.0", "u4294967298.0"), "field 2"},
      {changed("nonthreadsafe", "unsafe"), "field 3"},
      {changed("default", "yes"), "field 4"},
      {changed("libx.so.2", "\"\""), "field 5"},
      {changed("dapl.2.0 ", ""), "field 6"},
      {changed("libx", "li\0bx"s), "null byte"},
      {changed("ib0", std::string(256, 'n')), "255"}};
  for (const auto& [line, cause] : cases) {
    const auto contents = parse_conf(line + "\n" + kLine);
    BOOST_TEST(contents.entries.size() == 1U);
    BOOST_TEST_REQUIRE(contents.bad_lines.size() == 1U, line);
    BOOST_TEST(contents.bad_lines[0].line == 1U);
    BOOST_TEST(contents.bad_lines[0].name == line.substr(0, line.find(' ')));
    BOOST_TEST(contains(contents.bad_lines[0].cause, cause), contents.bad_lines[0].cause);
  }
  BOOST_TEST(only_entry(changed("ib0", std::string(255, 'n'))).name.size() == 255U);
}

BOOST_FIXTURE_TEST_CASE(files_are_read_up_to_the_limit, Scratch) {
  using dapple::dat::read_conf;
  const std::string full = std::string(dapple::dat::kMaxConfSize - kLine.size(), '\n') + kLine;
  BOOST_TEST(read_conf(write("full", full)).entries.size() == 1U);
  const auto over = read_conf(write("over", full + "\n"));
  BOOST_TEST((over.entries.empty() && contains(over.refusal, "1 MiB")));
  BOOST_TEST(contains(read_conf("/dev/zero").refusal, "1 MiB"));
  BOOST_TEST(contains(read_conf(folder).refusal, "Is a directory"));
  BOOST_TEST(contains(read_conf(folder + "/none").refusal, "No such file"));
  BOOST_TEST_REQUIRE(mkfifo((folder + "/fifo").c_str(), 0600) == 0);
  BOOST_TEST(read_conf(folder + "/fifo").entries.empty());
}

BOOST_FIXTURE_TEST_CASE(each_rdma_port_is_a_built_in_adapter, Scratch) {
  for (const char* port : {"/mlx5_10/ports/1", "/mlx5_9/ports/2", "/mlx5_9/ports/1"}) {
    std::filesystem::create_directories(folder + port);
  }
  std::string all;
  for (const auto& entry : dapple::dat::built_in_entries(folder))
    all += entry.name + '=' + entry.instance_data + ',';
  BOOST_TEST(all ==
             "dapple=auto 0,dapple-soft=soft 1,dapple-mlx5_9-1=mlx5_9 1,dapple-mlx5_9-2=mlx5_9 "
             "2,dapple-mlx5_10-1=mlx5_10 1,");
}

BOOST_AUTO_TEST_CASE(only_stock_dat_2_libraries_are_stood_in_for) {
  using dapple::dat::is_stock_library;
  BOOST_TEST(is_stock_library("/usr/lib64//libdaplofa.so.2.0.0"));
  BOOST_TEST(!is_stock_library("libdaplofa.so.1"));
  BOOST_TEST(!is_stock_library("/libdaplofa.so.2/libvendor.so.2"));
}

BOOST_AUTO_TEST_SUITE_END()
