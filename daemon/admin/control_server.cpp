#include "daemon/admin/control_server.hpp"

#include "daemon/admin/channel_io.hpp"
#include "daemon/admin/list_commands.hpp"
#include "daemon/lifecycle/signal_handler.hpp"

#include <sys/socket.h>

namespace cistern::daemon {
ControlServer::~ControlServer() {
  for (Channel& client : clients_) {
    parts_.supervisor.keep_open(client.socket());
    client.keep_open();
  }
  listener_.release();
}

Task<> ControlServer::run() {
  Loop& loop = parts_.node.loop;
  for (;;) {
    co_await loop.readable(listener_.get());
    UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      co_await loop.sleep(10ms);
      continue;
    }
    loop.spawn([this, &loop, client = clients_.emplace(clients_.end(), std::move(socket))]() -> Task<> {
      Answer outcome;
      try {
        outcome = co_await answer(*client);
      } catch (const std::exception& error) {
        outcome = Outcome{kWrongUsage,
                          fmt::format("the daemon can't read this request, and may be of another version: {}",
                                      printable(error.what()))};
      }
      if (!outcome) co_return;
      audience_.remove(&*client);
      co_await deliver(loop, *client, to_json(*outcome));
      clients_.erase(client);
    });
  }
}

Task<> ControlServer::tell_alerts() {
  for (Alerts& alerts = *parts_.node.peers.alerts;; co_await alerts.raised().wait()) tell_untold();
}

void ControlServer::add_to_audience(Channel& client) {
  audience_.push_back(&client);
  tell_untold();
}

void ControlServer::tell_untold() {
  if (audience_.empty()) return;
  for (const std::string& text : parts_.node.peers.alerts->take_untold())
    std::ignore =
        audience_.front()->send({{"alert", fmt::format("on {}: {}", printable(host_name()), text)}});
}

Task<ControlServer::Answer> ControlServer::answer(Channel& client) {
  using Handler = Task<Answer> (ControlServer::*)(Channel&, Json);
  static const std::map<std::string, Handler> kHandlers{
      {"status", &ControlServer::answer_status},  {"refresh", &ControlServer::answer_for_path},
      {"where", &ControlServer::answer_for_path}, {"drain", &ControlServer::answer_drain},
      {"unmount", &ControlServer::answer_drain},  {"warm", &ControlServer::answer_for_list},
      {"plan", &ControlServer::answer_for_list},  {"order", &ControlServer::answer_for_list},
      {"report", &ControlServer::answer_report},  {"places", &ControlServer::answer_places},
      {"task", &ControlServer::answer_task}};
  Json request = co_await receive_line(parts_.node.loop, client);
  const auto handler = kHandlers.find(request["command"].is_string() ? request.value("command", "") : "");
  if (handler == kHandlers.end())
    co_return Outcome{kWrongUsage, "the daemon does not know this command; it may be older"};
  auto answering = (this->*handler->second)(client, std::move(request));
  co_return co_await std::move(answering);
}

Task<ControlServer::Answer> ControlServer::answer_for_list(Channel& client, Json request) {
  co_return co_await answer_list_command(parts_.node, client, std::move(request));
}

Task<ControlServer::Answer> ControlServer::answer_places(Channel& client, Json /*request*/) {
  std::ignore = client.send({{"backing", printable(parts_.environment.backing_path.native())},
                             {"command", parts_.lifecycle.is_serving() ? parts_.command_key : ""}});
  co_return Outcome{};
}

Task<ControlServer::Answer> ControlServer::answer_status(Channel& client, Json request) {
  const bool of_all = request["all"] == true;
  std::vector<Json> statuses;
  if (of_all) statuses = co_await parts_.status.all();
  if (!of_all) statuses.emplace_back(co_await parts_.status.own());
  for (const Json& status : statuses) std::ignore = client.send({{"status", status}});
  co_return Outcome{};
}

Task<ControlServer::Answer> ControlServer::answer_report(Channel& client, Json request) {
  const bool as_json = request["json"] == true;
  const auto text = co_await parts_.reports.compose(as_json);
  if (!text) co_return Outcome{kFailed, text.error().text()};
  std::ignore = client.send({{"report", *text}});
  co_return Outcome{};
}

Task<ControlServer::Answer> ControlServer::answer_drain(Channel& client, Json request) {
  const bool unmounts = request.at("command") == "unmount";
  if (unmounts && parts_.options.scope == MountScope::kTasks && parts_.registry.tasks() > 0) {
    co_return Outcome{
        kFailed,
        "the mount belongs to `cistern run`, and ends with its command; `cistern drain` waits for the drain"};
  }
  add_to_audience(client);
  const std::chrono::duration<double> timeout(request.value("timeout", 1e12));
  // First while still mounted, so that data which can't drain can be copied out.
  const Scope scope =
      unmounts ? Scope::kOwn
      : request.contains("give_up")
          ? Scope::kGivingUp
          : JobSession::scope_of({request.contains("make_room"),
                                  request.value("make_room", Json::object()).value("force", false)});
  const JobSession::Progress progress = [&, began = Clock::now()](const DrainStatus& state) {
    return client.offer(report_progress(state)) && Clock::now() - began < timeout;
  };
  Outcome outcome = co_await parts_.session.drain(scope, progress);
  // One that is out of the job for good could only stay for ever.
  if (!unmounts || (outcome.status == kDataRemains && parts_.node.peers.membership.can_rejoin()))
    co_return outcome;
  outcome = co_await parts_.lifecycle.unmount();
  // After a signal it ends even if it is busy.
  if (outcome.status != kDone && parts_.lifecycle.is_serving()) co_return outcome;
  co_return std::nullopt;
}

// A task of `cistern run` stays connected. It passes on warnings, and then says how its command has ended.
Task<ControlServer::Answer> ControlServer::answer_task(Channel& client, Json request) {
  TaskRegistry& registry = parts_.registry;
  if (const auto admitted = registry.admit(request, parts_.environment.backing_path); !admitted) {
    if (admitted.error().code == ESHUTDOWN) co_return std::nullopt;
    co_return Outcome{kFailed, admitted.error().text(), admitted.error().code};
  }
  std::ignore = client.send({{"entrances", parts_.namespace_paths}, {"places", registry.places()}});
  add_to_audience(client);
  Json word = co_await receive_line(parts_.node.loop, client);
  while (word.contains("warning")) {
    co_await heed_warning(parts_.node);
    std::ignore = client.send({{"warned", true}});
    word = co_await receive_line(parts_.node.loop, client);
  }

  const bool has_failed = word["succeeded"] != true;
  const bool is_alone = registry.is_last_task() && parts_.node.cluster.epoch().members_size() == 1;
  if (!is_alone) co_await registry.warn_of_departure(has_failed);
  const JobSession::Progress progress = [&](const DrainStatus& state) {
    parts_.node.loop.spawn([&registry, has_failed] { return registry.warn_of_departure(has_failed); });
    return client.offer(report_progress(state));
  };
  const Outcome outcome =
      co_await parts_.session.drain(is_alone ? Scope::kWholeJob : Scope::kInTurn, progress);
  const bool ends_the_mount = co_await registry.dismiss();
  if (!ends_the_mount) co_return outcome;
  // The daemon may end well, though another node's data has not drained.
  std::ignore = client.send({{"drained", to_json(outcome)}});
  co_return std::nullopt;
}

Task<ControlServer::Answer> ControlServer::answer_for_path(Channel& client, Json request) {
  const std::optional<Path> path = to_names(request["path"]);
  if (!path) co_return Outcome{kWrongUsage, "the daemon can't read this path"};
  Node& node = parts_.node;
  if (request["command"] == "refresh") {
    co_await node.metadata.listings.drop_on_all_nodes();
    const auto refreshed = co_await refresh_path(node.loop, node.metadata.names, *path);
    co_return refreshed ? Outcome{} : Outcome{kFailed, refreshed.error().text()};
  }
  const auto found = co_await node.vfs.locations.locate(*path);
  if (!found) co_return Outcome{kFailed, found.error().text()};
  std::ignore = client.send({{"where", report_location(*found)}});
  co_return Outcome{};
}

}  // namespace cistern::daemon
