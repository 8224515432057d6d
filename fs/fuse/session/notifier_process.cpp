#include "fs/fuse/session/notifier_process.hpp"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

#include "fs/fuse/session/descriptor_passing.hpp"
#include "fs/fuse/session/request.hpp"
#include "fs/ledger/ledger.hpp"

namespace cistern::fs {
namespace {

using SharedDevice = std::shared_ptr<const UniqueFd>;

void relay(const UniqueFd& channel, const SharedDevice& device) {
  std::array<char, 4096> notification{};
  for (ssize_t size = 0; (size = ::read(channel.get(), notification.data(), notification.size())) > 0;) {
    std::ignore = ::write(device->get(), notification.data(), size);
    ::send(channel.get(), notification.data(), 1, MSG_NOSIGNAL);
  }
}

// No daemon is left to answer the request that a notification waits for.
void refuse_while_used(const std::weak_ptr<const UniqueFd>& used) {
  constexpr int kRecheckMilliseconds = 1;
  std::string bytes;
  while (const SharedDevice device = used.lock()) {
    ::fcntl(device->get(), F_SETFL, O_NONBLOCK);
    bytes.resize(Ledger::kBufferSize);
    while (::read(device->get(), bytes.data(), bytes.size()) > 0)
      Request{bytes}.refuse(device->get(), ENOTCONN);
    ::poll(nullptr, 0, kRecheckMilliseconds);
  }
}

}  // namespace

void serve_notifiers(const UniqueFd& socket) {
  std::vector<std::weak_ptr<const UniqueFd>> devices;
  for (char word = 0; ::recv(socket.get(), &word, 1, MSG_PEEK) > 0;) {
    UniqueFd channel = receive_descriptor(socket).value_or(UniqueFd());
    auto received = receive_descriptor(channel);
    if (!received) continue;
    auto device = std::make_shared<const UniqueFd>(std::move(*received));
    std::erase_if(devices, [](const auto& known) { return known.expired(); });
    devices.push_back(device);
    try {
      std::thread(relay, std::move(channel), std::move(device)).detach();
    } catch (const std::system_error&) {
      continue;  // The daemon finds the channel closed.
    }
  }
  for (const auto& device : devices) refuse_while_used(device);
}

}  // namespace cistern::fs
