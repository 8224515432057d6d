#pragma once

#include <google/protobuf/message_lite.h>

#include <unordered_map>

#include "transport/rpc/transport.hpp"

namespace cistern::transport {

// Whether a reply of this type has files' bytes.
template <class Reply>
inline constexpr bool kIsBulk = std::is_same_v<Reply, Bytes>;

// Typed calls. A request is a Protocol Buffers message with a constant `ID`, which selects the handler; each
// .proto file has a hundred of its own. A reply is a message, Bytes for bulk data, or void. Calls to this
// node itself skip the network. A request that nothing serves gets kWrongNode.
class Rpc {
 public:
  using Message = google::protobuf::MessageLite;

  // Refers to a message, which must stay as it is until the call has ended.
  struct Request {
    template <std::derived_from<Message> Typed>
    Request(const Typed& typed, uint64_t expected_bytes = 0)
        : method{Typed::ID}, message(&typed), reply_bytes(expected_bytes) {}

    Method method;
    const Message* message;
    // How large its reply should be, if that is files' bytes.
    uint64_t reply_bytes;
  };

  // Requests to and from other nodes, but for those that ask for bulk data.
  struct Counts {
    uint64_t sent = 0;
    uint64_t received = 0;
  };

  // A request as its handler gets it. One from this node is not encoded, and nor is its reply.
  struct Call {
    Bytes encoded;
    const Message* request = nullptr;
    Message* reply = nullptr;
  };

  struct Handler {
    Method method;
    bool is_bulk;
    std::function<Async<Bytes>(const Call&)> answer;
  };

  explicit Rpc(Transport& transport);

  [[nodiscard]] const Address& address() const { return transport_.address(); }

  [[nodiscard]] Counts control_messages() const { return counts_; }

  void hang_up(const Address& peer) { transport_.hang_up(peer); }

  template <class Reply = void>
  Async<Reply> call(Address peer, Request request, Duration timeout) {
    if (!kIsBulk<Reply> && peer != address()) ++counts_.sent;
    if constexpr (std::derived_from<Reply, Message>) {
      Reply reply;
      const auto encoded = co_await send(std::move(peer), request, timeout, &reply);
      CO_TRY(encoded);
      if (encoded->size() > 0) CO_TRY(parse(*encoded, reply));
      co_return reply;
    } else {
      auto reply = co_await send(std::move(peer), request, timeout, nullptr);
      CO_TRY(reply);
      if constexpr (kIsBulk<Reply>) {
        co_return reply;
      } else {
        co_return Result<>{};
      }
    }
  }

  // For a request that another node has encoded.
  Async<Bytes> pass_on(Address peer, Method method, Bytes request, Duration timeout) {
    ++counts_.sent;
    return transport_.call(std::move(peer), method, std::move(request), timeout);
  }

  // Makes a handler of a method that takes a request and gives its reply.
  template <class Service, class Typed, class Reply>
  static Handler handler_of(Service* service, Async<Reply> (Service::*method)(const Typed&)) {
    return {
        Method{Typed::ID}, kIsBulk<Reply>, [service, method](const Call& call) -> Async<Bytes> {
          Typed decoded;
          if (call.request == nullptr) CO_TRY(parse(call.encoded, decoded));
          const Typed& request = call.request == nullptr ? decoded : static_cast<const Typed&>(*call.request);
          auto answering = (service->*method)(request);  // Awaiting this directly crashes GCC 15 under UBSan.
          auto reply = co_await std::move(answering);
          co_return encode(std::move(reply), call.reply);
        }};
  }

  template <class Service, class Member>
  void serve(Service* service, Member method) {
    serve(handler_of(service, method));
  }
  void serve(Handler handler);
  // Requests that are being answered go on.
  void stop_serving(Method method) { handlers_.erase(method); }

 private:
  template <class T>
  static Result<Bytes> encode(Result<T> reply, Message* local) {
    if (!reply) return Failure(std::move(reply.error()));
    if constexpr (std::is_void_v<T>) {
      return Bytes{};
    } else if constexpr (std::is_same_v<T, Bytes>) {
      return reply;
    } else {
      if (local == nullptr || typeid(*local) != typeid(T)) return Bytes::from(reply->SerializeAsString());
      static_cast<T&>(*local) = std::move(*reply);
      return Bytes{};
    }
  }

  static Result<> parse(const Bytes& bytes, Message& message);
  Async<Bytes> send(Address peer, Request request, Duration timeout, Message* reply);
  Async<Bytes> dispatch(Method method, Call call);

  Transport& transport_;
  std::unordered_map<Method, std::shared_ptr<const Handler>> handlers_;
  Counts counts_;
};

}  // namespace cistern::transport
