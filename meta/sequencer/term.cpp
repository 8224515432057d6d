#include "meta/sequencer/term.hpp"

namespace cistern::meta {

void Term::add_handler(Rpc::Handler handler, bool needs_lease) {
  methods_.push_back(handler.method);
  handler.answer = [this, needs_lease,
                    answer = std::move(handler.answer)](const Rpc::Call& call) -> Async<Bytes> {
    if (needs_lease && !holds_lease()) co_return fail(ErrorKind::kWrongNode);
    const TaskGroup::Guard answering = tasks_.enter();
    co_return co_await answer(call);
  };
  cluster_.rpc().serve(std::move(handler));
}

void Term::start_epoch(const Epoch& before) {
  if (!is_active_) return;
  is_active_ = cluster_.is_sequencer() && cluster_.epoch().term() == number_;
  if (!is_active_) {
    for (const Method method : methods_) cluster_.rpc().stop_serving(method);
  }
  for (const Cluster::Listener& listener : listeners_) listener(before);
}

}  // namespace cistern::meta
