#include "daemon/lists/list_text.hpp"

#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "daemon/text/sizes.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::daemon {
namespace {

Result<std::string> from_utf16(std::string bytes) {
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (std::bit_cast<intptr_t>(converter) == -1) return fail(EILSEQ, "it is in UTF-16; save it as UTF-8");
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  if (in_left > 0) return fail(EILSEQ, "it begins as UTF-16, but is not; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

Failure too_long() {
  return fail(EFBIG,
              "a list may have at most {} lines and {}; give each node its own part, or an epoch at a time",
              kMaxListLines, format_size(kMaxListBytes));
}

}  // namespace

Result<std::string> decode_list_text(std::string bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    LET(bytes, from_utf16(std::move(bytes)));
  }
  if (!bytes.contains('\n')) std::ranges::replace(bytes, '\r', '\n');
  const size_t zero = bytes.find('\0');
  if (zero == std::string::npos) return bytes;
  return fail(EILSEQ,
              "line {} has a zero byte: it is compressed, a spreadsheet, or UTF-16 without a mark; save it "
              "as plain text "
              "with a path on each line",
              1 + std::ranges::count(std::string_view(bytes).substr(0, zero), '\n'));
}

Result<std::string> read_list_text(const std::string& file) {
  constexpr size_t kBlock = size_t{1} << 20U;
  const UniqueFd opened(file == "-" ? ::dup(STDIN_FILENO) : ::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!opened || ::fstat(opened.get(), &status) != 0) return fail(errno);
  if (std::cmp_greater(status.st_size, kMaxListBytes)) return too_long();
  std::string bytes;
  bytes.reserve(status.st_size);
  std::string block(kBlock, '\0');
  for (uint64_t lines = 0;;) {
    const ssize_t count = ::read(opened.get(), block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail(errno);
    if (count == 0) return decode_list_text(std::move(bytes));
    const std::string_view fresh(block.data(), count);
    for (size_t end = 0; (end = fresh.find('\n', end)) != std::string_view::npos; ++end) ++lines;
    if (lines > kMaxListLines || bytes.size() + count > kMaxListBytes) return too_long();
    bytes += fresh;
  }
}

}  // namespace cistern::daemon
