#include "transport/rpc.hpp"

#include <xxhash.h>

namespace cistern {

Rpc::Rpc(Transport& transport) : transport_(transport) {
  transport.serve([this](Method method, Bytes request) {
    counts_.received += bulk_methods_.contains(method) ? 0 : 1;
    return dispatch(method, std::move(request));
  });
}

Method Rpc::method_of(const Message& request) {
  const auto name = request.GetTypeName();
  return Method{XXH32(name.data(), name.size(), 0)};
}

Result<> Rpc::parse(const Bytes& bytes, Message& message) {
  if (message.ParseFromArray(bytes.view.data(), static_cast<int>(bytes.size()))) return {};
  return fail(EPROTO, "malformed {}", std::string(message.GetTypeName()));
}

Async<Bytes> Rpc::send(Address peer, const Message& request, Duration timeout) {
  Bytes bytes = Bytes::from(request.SerializeAsString());
  if (peer == address()) return dispatch(method_of(request), std::move(bytes));
  return transport_.call(std::move(peer), method_of(request), std::move(bytes), timeout);
}

Async<Bytes> Rpc::dispatch(Method method, Bytes request) {
  const auto handler = handlers_.find(method);
  if (handler == handlers_.end()) co_return fail(EPROTO, "unknown request; run one version on all nodes");
  co_return co_await handler->second(request);
}

}  // namespace cistern
