#include "tools/cistern/client.hpp"
#include "tools/cistern/commands.hpp"

namespace cistern {

Command add_drain(CLI::App& app) {
  const auto mount_point = std::make_shared<std::string>();
  const auto timeout = std::make_shared<std::optional<double>>();
  CLI::App* const parser = app.add_subcommand(
      "drain", "Wait until all that any node has finished writing is on the backing store");
  parser->add_option("MOUNTPOINT", *mount_point)->required()->type_name("");
  parser->add_option("--timeout", *timeout, "Give up after this long, with exit status 3; the drain goes on")
      ->type_name("SECONDS");
  const auto gives_up = std::make_shared<bool>();
  parser->add_flag("--give-up", *gives_up,
                   "If data is lost or in conflict, give up on it and let the rest through; this replaces "
                   "and deletes nothing on the backing store");
  return {parser, [=] {
            Json request{{"command", "drain"}};
            if (*gives_up) request["give_up"] = true;
            if (*timeout) request["timeout"] = **timeout;
            if (timeout->value_or(0) >= 0) return wait_for_daemon(*mount_point, request);
            return conclude({kWrongUsage, "--timeout: give seconds, from 0"});
          }};
}

}  // namespace cistern
