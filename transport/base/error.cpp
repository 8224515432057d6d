#include "transport/base/error.hpp"

#include <array>
#include <charconv>
#include <system_error>

namespace cistern {
namespace {

// The length of the printable UTF-8 character that starts `text`, or 0.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t index) { return static_cast<unsigned char>(text[index]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7f && byte(0) != '\\' ? 1 : 0;
  const size_t length = byte(0) >= 0xf0 ? 4 : byte(0) >= 0xe0 ? 3 : 2;
  if (byte(0) < 0xc2 || byte(0) > 0xf4 || text.size() < length) return 0;
  unsigned code = byte(0) & (0x7fU >> length);
  for (size_t index = 1; index < length; ++index) {
    if ((byte(index) & 0xc0U) != 0x80) return 0;
    code = code << 6U | (byte(index) & 0x3fU);
  }
  const unsigned least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

Error Error::of(ErrorKind kind, std::string message) {
  constexpr std::array kCodes{EIO, EREMCHG, EHOSTUNREACH, ETIMEDOUT, ENODATA};
  return {kCodes.at(std::to_underlying(kind)), std::move(message), kind};
}

std::string Error::text() const { return message.empty() ? describe_errno(code) : message; }

std::string describe_errno(int code) { return std::generic_category().message(code); }

Failure fail_errno(std::string_view what) {
  const int code = errno;
  return fail(code, "{}: {}", what, describe_errno(code));
}

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t length = character_length(bytes);
    if (length == 0) text += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    text += bytes.substr(0, length);
    bytes.remove_prefix(length == 0 ? 1 : length);
  }
  return text;
}

std::string from_printable(std::string_view text) {
  std::string bytes;
  for (size_t escape = 0;
       (escape = text.find("\\x")) != std::string_view::npos && escape + 4 <= text.size();) {
    uint8_t byte = 0;
    std::from_chars(text.begin() + escape + 2, text.begin() + escape + 4, byte, 16);
    bytes.append(text.substr(0, escape)).push_back(static_cast<char>(byte));
    text.remove_prefix(escape + 4);
  }
  return bytes.append(text);
}

}  // namespace cistern
