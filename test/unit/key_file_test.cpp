// DAPL_JOB_KEY_FILE, as an adapter's settings read it.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "device/settings.hpp"
#include "helpers.hpp"

namespace dapple::unit {

struct KeyFile {
  KeyFile() { BOOST_REQUIRE(::mkdtemp(folder.data()) != nullptr); }
  KeyFile(const KeyFile&) = delete;
  KeyFile& operator=(const KeyFile&) = delete;
  ~KeyFile() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  [[nodiscard]] std::string holding(const std::string& secret, mode_t mode = 0600) const {
    std::string path = folder + "/key";
    std::filesystem::remove(path);
    std::ofstream(path) << secret;
    BOOST_REQUIRE(::chmod(path.c_str(), mode) == 0);
    return path;
  }
  static std::shared_ptr<const cm::JobKey> key_in(const std::string& path) {
    const ScopedVariable variable("DAPL_JOB_KEY_FILE", path);
    return device::read_settings("soft 1").job_key;
  }
  static std::string complaint(const std::string& path) {
    return refusal(DAT_INVALID_PARAMETER, [&] { key_in(path); });
  }

  std::string folder = std::filesystem::temp_directory_path() / "dapple-XXXXXX";
};

BOOST_FIXTURE_TEST_SUITE(key_file, KeyFile)

BOOST_AUTO_TEST_CASE(every_byte_of_the_file_is_the_key) {
  BOOST_TEST(!key_in(""));
  for (const std::size_t size : {16, 129, 4096}) {
    std::string secret(size, '\0');
    const cm::Tag tag =
        cm::JobKey(std::as_bytes(std::span(secret))).begin(cm::TagUse::datagram).finish();
    BOOST_TEST(key_in(holding(secret, 0400))->begin(cm::TagUse::datagram).matches(tag));
    BOOST_TEST(!key_in(holding(secret))->begin(cm::TagUse::address).matches(tag));
    secret.back() = '\n';
    BOOST_TEST(!key_in(holding(secret))->begin(cm::TagUse::datagram).matches(tag));
  }
}

BOOST_AUTO_TEST_CASE(a_file_that_others_can_read_or_write_is_refused) {
  for (const mode_t mode : {0640, 0604, 0620, 0602}) {
    check_mentions(complaint(holding(std::string(32, 'k'), mode)), "chmod 600");
  }
}

BOOST_AUTO_TEST_CASE(what_is_no_key_is_refused) {
  for (const std::size_t size : {0, 15, 4097}) {
    check_mentions(complaint(holding(std::string(size, 'k'))), "from 16 to 4096 bytes");
  }
  check_mentions(complaint(folder + "/absent"), "No such file");
  check_mentions(complaint(folder), "not a regular file");
  BOOST_REQUIRE(::mkfifo((folder + "/fifo").c_str(), 0600) == 0);
  check_mentions(complaint(folder + "/fifo"), "not a regular file");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::unit
