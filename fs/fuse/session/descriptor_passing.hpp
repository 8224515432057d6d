#pragma once

#include <sys/socket.h>

#include "fs/layer.hpp"
#include "transport/base/unique_fd.hpp"

// Between processes, over a Unix socket.
namespace cistern::fs {

Result<std::pair<UniqueFd, UniqueFd>> socket_pair(int type);
// The message is the one byte `word`.
Result<> send_descriptor(const UniqueFd& socket, int sent, uint8_t word = 0);
// It does not wait.
Result<UniqueFd> receive_descriptor(const UniqueFd& socket);

}  // namespace cistern::fs
