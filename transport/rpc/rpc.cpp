#include "transport/rpc/rpc.hpp"

#include <spdlog/spdlog.h>

namespace cistern::transport {

Rpc::Rpc(Transport& transport) : transport_(transport) {
  transport.serve([this](Method method, Bytes request) {
    const auto handler = handlers_.find(method);
    counts_.received += handler != handlers_.end() && handler->second->is_bulk ? 0 : 1;
    return dispatch(method, {std::move(request)});
  });
}

Result<> Rpc::parse(const Bytes& bytes, Message& message) {
  if (message.ParseFromArray(bytes.view.data(), static_cast<int>(bytes.size()))) return {};
  return fail(EPROTO, "malformed {}", std::string(message.GetTypeName()));
}

Async<Bytes> Rpc::send(Address peer, Request request, Duration timeout, Message* reply) {
  if (peer == address()) return dispatch(request.method, {.request = request.message, .reply = reply});
  Bytes bytes = Bytes::from(request.message->SerializeAsString());
  if (request.reply_bytes >= kSmallestBulk)
    return transport_.call_for_bulk(std::move(peer), request.method, std::move(bytes), timeout);
  return transport_.call(std::move(peer), request.method, std::move(bytes), timeout);
}

void Rpc::serve(Handler handler) {
  const Method method = handler.method;
  const bool is_first = handlers_.emplace(method, std::make_shared<const Handler>(std::move(handler))).second;
  INVARIANT(is_first);
}

Async<Bytes> Rpc::dispatch(Method method, Call call) {
  const auto found = handlers_.find(method);
  if (found == handlers_.end()) co_return fail(ErrorKind::kWrongNode);
  const std::shared_ptr<const Handler> handler = found->second;
  try {
    co_return co_await handler->answer(call);
  } catch (const std::exception& error) {
    spdlog::error("can't answer request {}: {}", std::to_underlying(method), error.what());
    co_return fail(EPROTO, "the daemon at {} can't answer this request: {}", address(), error.what());
  }
}

}  // namespace cistern::transport
