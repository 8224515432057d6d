#pragma once

#include <optional>
#include <string>

// Having the kernel read a file of the cache by itself. libfuse's calls for it need a request, and it is
// tried before there is any.
#include "fs/layer.hpp"

namespace cistern::fs::passthrough {

// Returns the file's id.
std::optional<int> begin(int device, int file);
void end(int device, int id);

// What is at fault when it can't be negotiated.
std::string lack();
// After it has been negotiated: why the kernel won't take `probe`, a file on the cache's disk. Empty if it
// will.
std::string refusal(int device, int probe);
// Both, for a mount that is made only to find out, and is good for nothing afterwards.
std::string try_out(int device, int probe);

}  // namespace cistern::fs::passthrough
