#include "fs/fuse/session/notifier.hpp"

#include <linux/fuse.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <array>

#include "fs/fuse/session/descriptor_passing.hpp"

namespace cistern::fs {

void Notifier::forget_pages(uint64_t ino, uint64_t offset, uint64_t length) {
  notify(FUSE_NOTIFY_INVAL_INODE,
         fuse_notify_inval_inode_out{ino, static_cast<int64_t>(offset), static_cast<int64_t>(length)});
}

void Notifier::forget_name(uint64_t directory, const std::string& name) {
  notify(FUSE_NOTIFY_INVAL_ENTRY,
         fuse_notify_inval_entry_out{.parent = directory, .namelen = static_cast<uint32_t>(name.size())},
         {name.c_str(), name.size() + 1});
}

template <class Argument>
void Notifier::notify(int code, const Argument& argument, std::string_view tail) {
  fuse_out_header header{static_cast<uint32_t>(sizeof header + sizeof argument + tail.size()), code, 0};
  std::array<iovec, 3> parts{{{&header, sizeof header},
                              {const_cast<Argument*>(&argument), sizeof argument},
                              {const_cast<char*>(tail.data()), tail.size()}}};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  UniqueFd channel = take_channel();
  char done = 0;
  if (channel && ::sendmsg(channel.get(), &message, MSG_NOSIGNAL) > 0 && ::read(channel.get(), &done, 1) > 0)
    return idle_channels_.lock()->push_back(std::move(channel));
  if (!has_warned_.exchange(true))
    spdlog::warn(
        "cistern-notify has been killed, or threads or descriptors have run out; if this daemon is killed, "
        "its mount may hang");
  // The kernel must hear of it all the same.
  std::ignore = ::writev(device_.get(), parts.data(), parts.size());
}

UniqueFd Notifier::take_channel() {
  if (const auto idle = idle_channels_.lock(); !idle->empty()) {
    UniqueFd channel = std::move(idle->back());
    idle->pop_back();
    return channel;
  }
  auto ends = socket_pair(SOCK_SEQPACKET);
  if (!ends || !send_descriptor(ends->first, device_.get()) || !send_descriptor(socket_, ends->second.get()))
    return {};
  return std::move(ends->first);
}

}  // namespace cistern::fs
