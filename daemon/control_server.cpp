#include "daemon/control_server.hpp"

#include <sys/socket.h>

#include "daemon/status.hpp"

namespace cistern {

ControlServer::ControlServer(Node& node, const Premises& premises, const Mount& mount,
                             Participation& participation, Lifetime& lifetime, Descriptor listener)
    : node_(node),
      premises_(premises),
      mount_(mount),
      participation_(participation),
      lifetime_(lifetime),
      listener_(std::move(listener)) {}

ControlServer::~ControlServer() {
  for (Channel& client : clients_) client.keep_open();
  listener_.release();
}

Task<> ControlServer::run() {
  for (;;) {
    co_await node_.loop.readable(listener_.get());
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      co_await node_.loop.sleep(10ms);
      continue;
    }
    node_.loop.spawn([this, client = clients_.emplace(clients_.end(), std::move(socket))]() -> Task<> {
      const auto outcome = co_await answer(*client);
      if (!outcome) co_return;
      std::ignore = client->send(to_json(*outcome));
      clients_.erase(client);
    });
  }
}

Task<std::optional<Outcome>> ControlServer::answer(Channel& client) {
  co_await node_.loop.readable(client.socket().get());
  Json request = client.receive().value_or(Json::object());
  if (request["command"] == "status") {
    Json line;
    line["status"] = co_await report_status(node_, premises_, mount_);
    std::ignore = client.send(line);
    co_return Outcome{};
  }
  if (const bool refreshes = request["command"] == "refresh"; refreshes || request["command"] == "where") {
    co_return co_await answer_for_path(client, refreshes, to_names(request["path"]));
  }
  const bool unmounts = request["command"] == "unmount";
  if (!unmounts && request["command"] != "drain")
    co_return Outcome{kWrongUsage, "the daemon does not know this command; it may be older"};

  const std::chrono::duration<double> timeout(
      request["timeout"].is_number() ? request["timeout"].get<double>() : 1e12);
  // First while still mounted, so that data which can't drain can be copied out.
  using Scope = Participation::Scope;
  const Scope scope = unmounts                     ? Scope::kOwn
                      : request["give_up"] == true ? Scope::kGivingUp
                                                   : Scope::kWholeJob;
  Outcome outcome = co_await participation_.drain(scope, [&, began = Clock::now()](const DrainState& state) {
    Json line;
    line["progress"] = {{"bytes", state.pending_bytes()},
                        {"records", state.pending_records()},
                        {"error", state.lasting() ? "" : state.error()}};
    return client.send(line) && Clock::now() - began < timeout;
  });
  // One that is out of the job for good could only stay for ever.
  if (!unmounts || (outcome.status == kDataRemains && node_.succession.prospects())) co_return outcome;
  outcome = co_await lifetime_.unmount();
  if (outcome.status != kDone) co_return outcome;
  co_return std::nullopt;
}

Task<Outcome> ControlServer::answer_for_path(Channel& client, bool refreshes, std::optional<Path> path) {
  if (!path) co_return Outcome{kWrongUsage, "the daemon can't read this path"};
  if (refreshes) {
    const auto refreshed = co_await refresh_path(node_.loop, node_.names, *path);
    co_return refreshed ? Outcome{} : Outcome{kFailed, refreshed.error().text()};
  }
  const auto found = co_await node_.inventory.locate(*path);
  if (!found) co_return Outcome{kFailed, found.error().text()};
  Json line;
  line["where"] = report_whereabouts(*found);
  std::ignore = client.send(line);
  co_return Outcome{};
}

}  // namespace cistern
