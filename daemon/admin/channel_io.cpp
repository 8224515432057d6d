#include "daemon/admin/channel_io.hpp"

namespace cistern::daemon {

Task<Json> receive_line(Loop& loop, Channel& client) {
  for (;;) {
    if (auto line = client.receive()) co_return std::move(*line);
    if (client.has_ended()) co_return Json::object();
    if (!client.has_line()) co_await loop.readable(client.socket().get());
  }
}

Task<bool> deliver(Loop& loop, Channel& client, Json line) {
  bool listens = client.send(line);
  for (; listens && client.has_unsent(); listens = client.flush())
    co_await loop.writable(client.socket().get());
  co_return listens;
}

}  // namespace cistern::daemon
