#pragma once

#include <string>
#include <string_view>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// For an element's text or a quoted attribute.
inline std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_markup = std::string_view("<>&\"'").contains(letter);
    escaped += is_markup ? "&#" + std::to_string(letter) + ";" : std::string(1, letter);
  }
  return escaped;
}

}  // namespace cistern::daemon
