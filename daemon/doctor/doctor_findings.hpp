#pragma once

#include "daemon/doctor/doctor.pb.h"
#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

// Collects what the checks of `cistern doctor` find.
class FindingList {
 public:
  Finding& fine(std::string_view check, const std::string& text) { return add(check, Finding::OK, text, {}); }
  Finding& add(std::string_view check, Finding::Level level, const std::string& text,
               std::string_view remedy);
  // For a message that ends with its remedy.
  void add(std::string_view check, Finding::Level level, const Error& error);
  void set_rank(uint32_t rank);
  void merge(const Findings& others) { findings_.MergeFrom(others); }

  [[nodiscard]] const Findings& all() const { return findings_; }
  [[nodiscard]] bool has_problems() const;
  // What several nodes have found alike stands once.
  [[nodiscard]] std::string as_text() const;
  [[nodiscard]] std::string as_json() const;

 private:
  Findings findings_;
};

}  // namespace cistern::daemon
