#pragma once

#include <string>

#include "transport/base/time.hpp"

// UCX returns bare status codes, and gives the reasons only in its log. Thread-safe.
namespace cistern::transport::ucx {

// Sends its reasons to the daemon's log, and its warnings to standard error too, at a limited rate.
void capture_log();
// Also names those who send garbage to a listener. That needs UCX's debugging messages, which slow its start.
void capture_refusals();

// What UCX has logged since a step that has worked began is no reason for a failure, however often it comes
// again.
void note_success(Instant began);
// `status`, followed by what UCX has logged about a failure since then, if anything.
std::string with_logged_reason(std::string_view status, Instant since);

}  // namespace cistern::transport::ucx
