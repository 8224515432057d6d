#pragma once

#include <google/protobuf/message_lite.h>

#include <set>
#include <unordered_map>

#include "transport/transport.hpp"

namespace cistern {

// Whether a reply of this type has files' bytes.
template <class Reply>
inline constexpr bool kIsBulk = std::is_same_v<Reply, Bytes>;

// Typed calls. A request is a Protocol Buffers message whose type's name selects the handler. A reply is a
// message, Bytes for bulk data, or void. Calls to this node itself skip the network.
class Rpc {
 public:
  using Message = google::protobuf::MessageLite;

  // Requests to and from other nodes, but for those that ask for bulk data.
  struct Counts {
    uint64_t sent = 0;
    uint64_t received = 0;
  };

  explicit Rpc(Transport& transport);

  [[nodiscard]] const Address& address() const { return transport_.address(); }

  [[nodiscard]] Counts control_messages() const { return counts_; }

  void hang_up(const Address& peer) { transport_.hang_up(peer); }

  template <class Reply = void>
  Async<Reply> call(Address peer, const Message& request, Duration timeout) {
    if (!kIsBulk<Reply> && peer != address()) ++counts_.sent;
    auto reply = co_await send(std::move(peer), request, timeout);
    co_return decode<Reply>(std::move(reply));
  }

  template <class Service, class Request, class Reply>
  void serve(Service* service, Async<Reply> (Service::*handler)(Request)) {
    using Plain = std::remove_cvref_t<Request>;
    const Method method = method_of(Plain::default_instance());
    if (kIsBulk<Reply>) bulk_methods_.insert(method);
    handlers_[method] = [service, handler](const Bytes& bytes) -> Async<Bytes> {
      CO_LET(const Plain request, decode<Plain>(bytes));
      auto answering = (service->*handler)(request);  // Awaiting this directly crashes GCC 15 under UBSan.
      auto reply = co_await std::move(answering);
      co_return encode(std::move(reply));
    };
  }

 private:
  template <class T>
  static Result<T> decode(Result<Bytes> bytes) {
    if (!bytes) return Failure(std::move(bytes.error()));
    if constexpr (std::is_void_v<T>) {
      return {};
    } else if constexpr (std::is_same_v<T, Bytes>) {
      return bytes;
    } else {
      T message;
      TRY(parse(*bytes, message));
      return message;
    }
  }

  template <class T>
  static Result<Bytes> encode(Result<T> reply) {
    if (!reply) return Failure(std::move(reply.error()));
    if constexpr (std::is_void_v<T>) {
      return Bytes{};
    } else if constexpr (std::is_same_v<T, Bytes>) {
      return reply;
    } else {
      return Bytes::from(reply->SerializeAsString());
    }
  }

  static Method method_of(const Message& request);
  static Result<> parse(const Bytes& bytes, Message& message);
  Async<Bytes> send(Address peer, const Message& request, Duration timeout);
  Async<Bytes> dispatch(Method method, Bytes request);

  Transport& transport_;
  std::unordered_map<Method, std::function<Async<Bytes>(const Bytes&)>> handlers_;
  std::set<Method> bulk_methods_;
  Counts counts_;
};

}  // namespace cistern
