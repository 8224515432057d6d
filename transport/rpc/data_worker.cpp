#include "transport/rpc/data_worker.hpp"

#include <pthread.h>

#include "transport/async/other_loop.hpp"

namespace cistern::transport {

DataWorker::DataWorker(Loop& control)
    : control_(control), thread_([this] {
        ::pthread_setname_np(::pthread_self(), "data");
        loop_.run();
        loop_.abandon();
        transport_.reset();
      }) {}

void DataWorker::halt() {
  if (!thread_.joinable()) return;
  loop_.post([this] { loop_.stop(); });
  thread_.join();
}

Async<> DataWorker::start(Listen listen, const Transport::Handler& handler) {
  return run_on<Result<>>(loop_, control_, [this, listen = std::move(listen), &handler]() -> Async<> {
    CO_LET(transport_, listen(loop_, alerts_));
    transport_->serve([this, &handler](Method method, Bytes request) {
      return run_on<Result<Bytes>>(control_, loop_, [&handler, method, request = std::move(request)] {
        return handler(method, request);
      });
    });
    co_return Result<>{};
  });
}

Async<Bytes> DataWorker::call(Address peer, Method method, Bytes request, Duration timeout) {
  return run_on<Result<Bytes>>(loop_, control_,
                               [this, peer = std::move(peer), method, request = std::move(request), timeout] {
                                 return transport_->call(peer, method, request, timeout);
                               });
}

void DataWorker::hang_up(Address peer) {
  // Not `post`, which would overtake a call that has just been spawned.
  loop_.spawn([this, peer = std::move(peer)]() -> Task<> { co_return transport_->hang_up(peer); });
}

Async<> DataWorker::close() {
  return run_on<Result<>>(loop_, control_, [this]() -> Async<> {
    co_await transport_->close();
    co_return Result<>{};
  });
}

}  // namespace cistern::transport
