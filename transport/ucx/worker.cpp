#include "transport/ucx/worker.hpp"

#include <sys/eventfd.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <semaphore>
#include <sstream>
#include <unordered_map>

#include "transport/base/unique_fd.hpp"
#include "transport/ucx/log.hpp"

extern "C" {
#include <ucs/async/async_fwd.h>
}

namespace cistern::transport::ucx {
namespace {

constexpr unsigned kMessageId = 1;

Result<> check(const std::function<ucs_status_t()>& call, std::string_view what) {
  const Instant began = Clock::now();
  const ucs_status_t status = call();
  if (status == UCS_OK) return {};
  return fail(ErrorKind::kUnreachable, "{}: {}", what,
              with_logged_reason(::ucs_status_string(status), began));
}

Result<ucp_context_h> start_ucx(const Settings& settings) {
  capture_log();
  const auto is_overridden = [](const std::string& name) {
    return std::getenv(("CISTERN_UCX_" + name).c_str()) != nullptr;
  };
  // Only the environment reaches a transport's settings in every supported version.
  for (const auto& [name, value] : settings.of_transports) {
    const char* const present = std::getenv(("UCX_" + name).c_str());
    // A data worker, beside which other threads run, finds them all set.
    if (!is_overridden(name) && (present == nullptr || present != value))
      ::setenv(("UCX_" + name).c_str(), value.c_str(), 1);
  }
  ucp_config_t* config = nullptr;
  TRY(check([&] { return ::ucp_config_read(nullptr, nullptr, &config); }, "UCX refuses its variables"));
  const std::unique_ptr<ucp_config_t, decltype(&::ucp_config_release)> owner(config, ::ucp_config_release);
  for (const auto& setting : settings.of_context) {
    // These two have the user's choice in them already.
    const bool is_merged = setting.first == "NET_DEVICES" || setting.first == "TLS";
    if (!is_merged && is_overridden(setting.first)) continue;
    TRY(check([&] { return ::ucp_config_modify(config, setting.first.c_str(), setting.second.c_str()); },
              "UCX refuses its " + setting.first));
  }
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
  // No tags are sent. But only with them does UCX pass over lanes that can't wake the loop, such as EFA's.
  params.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP | UCP_FEATURE_TAG;
  // In a large job it then prefers transports that need no queue for each peer.
  params.estimated_num_eps = settings.peers;
  ucp_context_h context = nullptr;
  TRY(check([&] { return ::ucp_init(&params, config, &context); }, "UCX does not start"));
  return context;
}

// Plain bytes, described so that UCX copies into them and has no address to register.
constexpr ucp_generic_dt_ops_t kCopiedInto{
    .start_unpack = [](void* /*context*/, void* payload, size_t /*count*/) { return payload; },
    .packed_size = [](void* payload) { return static_cast<Bytes*>(payload)->size(); },
    .unpack =
        [](void* payload, size_t offset, const void* part, size_t length) {
          const std::string_view whole = static_cast<Bytes*>(payload)->view;
          if (offset > whole.size() || length > whole.size() - offset) return UCS_ERR_MESSAGE_TRUNCATED;
          std::memcpy(const_cast<char*>(whole.data()) + offset, part, length);
          return UCS_OK;
        },
    .finish = [](void* /*payload*/) {}};

std::vector<std::string> printed_lines(const std::function<void(FILE*)>& print) {
  char* text = nullptr;
  size_t size = 0;
  FILE* const stream = ::open_memstream(&text, &size);
  if (stream == nullptr) return {};
  print(stream);
  std::fclose(stream);
  std::istringstream printed(std::string(text, size));
  std::free(text);
  std::vector<std::string> lines;
  for (std::string line; std::getline(printed, line);) lines.push_back(line);
  return lines;
}

// Keeps UCX's own thread waiting. That thread hands the request on an accepted socket to its listener, even
// to one that has been destroyed, until the worker is gone too.
class EventThreadPause {
 public:
  EventThreadPause()
      : paused_(event_ &&
                ::ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, event_.get(),
                                              UCS_EVENT_SET_EVREAD, wait, nullptr, nullptr) == UCS_OK) {
    if (paused_) entered.acquire();
  }
  EventThreadPause(const EventThreadPause&) = delete;
  ~EventThreadPause() {
    if (!paused_) return;
    ended.release();
    ::ucs_async_remove_handler(event_.get(), 1);
  }

 private:
  static void wait(int event, ucs_event_set_types_t /*types*/, void* /*argument*/) {
    if (eventfd_t count = 0; ::eventfd_read(event, &count) != 0) return;
    entered.release();
    ended.acquire();
  }

  // A process has one such thread.
  static inline std::mutex turn;
  static inline std::binary_semaphore entered{0};
  static inline std::binary_semaphore ended{0};

  std::scoped_lock<std::mutex> own_turn_{turn};
  UniqueFd event_{::eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK)};
  bool paused_;
};

class UcpWorker final : public Worker, Poller {
 public:
  UcpWorker(Loop& loop, BufferPool& pool, WorkerEvents& events) : loop_(loop), pool_(pool), events_(events) {}

  ~UcpWorker() override {
    loop_.remove_poller(*this);
    const EventThreadPause pause;
    if (listener_ != nullptr) ::ucp_listener_destroy(listener_);
    while (!endpoints_.empty()) disconnect(*endpoints_.begin());
    const Instant deadline = Clock::now() + 1s;
    while (!transfers_.empty() && Clock::now() < deadline) progress();
    if (worker_ != nullptr) ::ucp_worker_destroy(worker_);
    if (copied_into_ != 0) ::ucp_dt_destroy(copied_into_);
    if (pool_memory_ != nullptr) ::ucp_mem_unmap(context_, pool_memory_);
    if (context_ != nullptr) ::ucp_cleanup(context_);
  }

  Result<> start(const Settings& settings) {
    LET(context_, start_ucx(settings));
    TRY(create_worker());
    if (has_rdma_resources()) TRY(register_pool());
    loop_.add_poller(*this);
    return {};
  }

  Result<Address> listen(const SocketAddress& address) override {
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {address.get(), address.size()};
    params.conn_handler = {on_connection, this};
    const std::string what = "can't listen on " + address.text();
    TRY(check([&] { return ::ucp_listener_create(worker_, &params, &listener_); }, what));
    ucp_listener_attr_t bound{};
    bound.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    TRY(check([&] { return ::ucp_listener_query(listener_, &bound); }, what));
    capture_refusals();
    return SocketAddress(*reinterpret_cast<const sockaddr*>(&bound.sockaddr)).text();
  }

  [[nodiscard]] bool sending() const override { return !transfers_.empty(); }
  [[nodiscard]] bool has_rdma() const override { return pool_memory_ != nullptr; }
  [[nodiscard]] uint64_t copied_bytes() const override { return copied_bytes_; }

  Result<Endpoint> connect(const SocketAddress& peer) override {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = {peer.get(), peer.size()};
    return create_endpoint(params, "can't reach the daemon at " + peer.text());
  }

  void send(Endpoint endpoint, const Header& header, Bytes payload) override {
    Transfer& transfer = begin_transfer(endpoint, header, in_pool_if_room(std::move(payload)));
    ucp_request_param_t params = transfer_params(transfer);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_AM_SEND_FLAG_REPLY;
    if (has_rdma() && !is_registered(transfer.payload)) params.flags |= UCP_AM_SEND_FLAG_EAGER;
    params.cb.send = on_sent;
    settle(::ucp_am_send_nbx(endpoint, kMessageId, &transfer.header, sizeof transfer.header,
                             transfer.payload.view.data(), transfer.payload.size(), &params),
           transfer);
  }

  void disconnect(Endpoint endpoint) override {
    if (endpoints_.erase(endpoint) == 0) return;
    for (auto& [key, transfer] : transfers_) {
      if (transfer->endpoint == endpoint) transfer->endpoint = nullptr;
    }
    Transfer& transfer = begin_transfer(nullptr, {}, {});
    ucp_request_param_t params = transfer_params(transfer);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_EP_CLOSE_FLAG_FORCE;
    params.cb.send = on_sent;
    settle(::ucp_ep_close_nbx(endpoint, &params), transfer);
  }

  // Only the printed description names an endpoint's lanes in every supported version.
  [[nodiscard]] Lanes lanes(Endpoint endpoint) const override {
    Lanes found;
    // "lane[1]:  2:tcp/lo.0 md[1]  -> md[1]/tcp/sysdev[255] rma_bw#0 am am_bw#0"
    for (const std::string& line :
         printed_lines([&](FILE* stream) { ::ucp_ep_print_info(endpoint, stream); })) {
      const size_t slash = line.find('/');
      if (!line.contains("lane[") || slash == std::string::npos) continue;
      const size_t start = line.rfind(':', slash) + 1;
      const std::string lane = line.substr(start, line.rfind('.', line.find(' ', slash)) - start);
      if ((line + " ").contains(" am ")) found.small = lane;
      if (line.contains(" rma_bw#0")) found.bulk = lane;
    }
    if (found.bulk.empty()) found.bulk = found.small;
    return found;
  }

 private:
  // Keeps the memory of one operation alive until UCX is done with it.
  struct Transfer {
    UcpWorker* worker;
    Endpoint endpoint;
    Header header;
    Bytes payload;
    bool incoming = false;
  };

  bool progress() override {
    is_armed_ = false;
    return ::ucp_worker_progress(worker_) > 0;
  }
  bool arm() override { return is_armed_ = ::ucp_worker_arm(worker_) == UCS_OK; }
  [[nodiscard]] bool is_armed() const override { return is_armed_; }
  [[nodiscard]] int wake_descriptor() const override { return wake_descriptor_; }

  [[nodiscard]] bool has_rdma_resources() const {
    // "resource 1  :  md 1  dev 1  flags -- tcp/lo"
    return std::ranges::any_of(
        printed_lines([&](FILE* stream) { ::ucp_context_print_info(context_, stream); }),
        [](const std::string& line) {
          return line.contains(" resource ") && is_rdma(line.substr(line.rfind(' ') + 1));
        });
  }

  Result<> register_pool() {
    TRY(check([&] { return ::ucp_dt_create_generic(&kCopiedInto, nullptr, &copied_into_); },
              "UCX can't copy"));
    if (!pool_.is_registered()) pool_.resize(buffers_to_register(pool_));
    ucp_mem_map_params_t memory{};
    memory.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    memory.address = pool_.region().data();
    memory.length = pool_.region().size();
    ucp_mem_h registered = nullptr;
    TRY(check([&] { return ::ucp_mem_map(context_, &memory, &registered); }, "can't register the buffers"));
    pool_memory_ = registered;
    if (!pool_.is_registered()) pool_.note_registered();
    return {};
  }

  [[nodiscard]] bool is_registered(const Bytes& payload) const {
    return has_rdma() && payload.size() >= kSmallestBulk && pool_.contains(payload.view.data());
  }

  // One copy here spares the receiver two.
  Bytes in_pool_if_room(Bytes payload) {
    if (!has_rdma() || payload.size() < kSmallestBulk || is_registered(payload)) return payload;
    copied_bytes_ += payload.size();
    const MutableBuffer space = pool_.take(payload.size());
    if (!pool_.contains(space.span.data())) return payload;
    std::ranges::copy(payload.view, space.span.begin());
    return space.first(payload.size());
  }

  Result<> create_worker() {
    // The loop may be borrowed.
    const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    TRY(check([&] { return ::ucp_worker_create(context_, &params, &worker_); },
              "UCX can't open its transports"));
    TRY(check([&] { return ::ucp_worker_get_efd(worker_, &wake_descriptor_); }, "UCX can't report events"));

    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = kMessageId;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = on_arrival;
    handler.arg = this;
    return check([&] { return ::ucp_worker_set_am_recv_handler(worker_, &handler); }, "UCX can't receive");
  }

  Result<Endpoint> create_endpoint(ucp_ep_params_t params, std::string_view what) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {on_error, this};
    is_armed_ = false;
    Endpoint endpoint = nullptr;
    TRY(check([&] { return ::ucp_ep_create(worker_, &params, &endpoint); }, what));
    endpoints_.insert(endpoint);
    return endpoint;
  }

  Transfer& begin_transfer(Endpoint endpoint, const Header& header, Bytes payload) {
    is_armed_ = false;
    auto transfer = std::make_unique<Transfer>(this, endpoint, header, std::move(payload));
    const Transfer* const key = transfer.get();
    return *transfers_.emplace(key, std::move(transfer)).first->second;
  }

  ucp_request_param_t transfer_params(Transfer& transfer) const {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &transfer;
    if (is_registered(transfer.payload)) {
      params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
      params.memh = pool_memory_;
    }
    return params;
  }

  // An operation that ends at once gets no callback.
  void settle(ucs_status_ptr_t request, Transfer& transfer) {
    if (!UCS_PTR_IS_PTR(request)) finish(transfer, UCS_PTR_STATUS(request));
  }

  void finish(Transfer& transfer, ucs_status_t status) {
    const auto ended = transfers_.extract(&transfer);
    if (transfer.endpoint == nullptr) return;
    if (status != UCS_OK) return events_.on_broken(transfer.endpoint, ::ucs_status_string(status));
    if (transfer.incoming)
      events_.on_message(transfer.endpoint, transfer.header, std::move(transfer.payload));
  }

  ucs_status_t receive(Endpoint endpoint, const Header& header, void* data, size_t size, bool rendezvous) {
    if (!endpoints_.contains(endpoint) || !events_.admits(endpoint, size)) return UCS_OK;
    const MutableBuffer space = pool_.take(size);
    if (!rendezvous) {
      if (size > 0) std::memcpy(space.span.data(), data, size);
      events_.on_message(endpoint, header, space.first(size));
      return UCS_OK;
    }
    Transfer& transfer = begin_transfer(endpoint, header, space.first(size));
    transfer.incoming = true;
    ucp_request_param_t params = transfer_params(transfer);
    params.cb.recv_am = [](void* request, ucs_status_t status, size_t, void* received) {
      on_sent(request, status, received);
    };
    if (has_rdma() && !is_registered(transfer.payload)) {
      copied_bytes_ += size;
      params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
      params.datatype = copied_into_;
      settle(::ucp_am_recv_data_nbx(worker_, data, &transfer.payload, 1, &params), transfer);
    } else {
      settle(::ucp_am_recv_data_nbx(worker_, data, space.span.data(), size, &params), transfer);
    }
    return UCS_INPROGRESS;
  }

  static ucs_status_t on_arrival(void* self, const void* raw_header, size_t header_size, void* data,
                                 size_t size, const ucp_am_recv_param_t* params) {
    if ((params->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) == 0) return UCS_OK;
    // That of another version may have any size, and is refused by its first field.
    Header header;
    if (header_size > 0) std::memcpy(&header, raw_header, std::min(header_size, sizeof header));
    const bool rendezvous = (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    return static_cast<UcpWorker*>(self)->receive(params->reply_ep, header, data, size, rendezvous);
  }

  static void on_sent(void* request, ucs_status_t status, void* user_data) {
    auto& transfer = *static_cast<Transfer*>(user_data);
    transfer.worker->finish(transfer, status);
    ::ucp_request_free(request);
  }

  static void on_connection(ucp_conn_request_h request, void* self) {
    auto& worker = *static_cast<UcpWorker*>(self);
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    if (const auto endpoint = worker.create_endpoint(params, "can't accept"))
      worker.events_.on_accepted(*endpoint);
  }

  static void on_error(void* self, Endpoint endpoint, ucs_status_t status) {
    auto& worker = *static_cast<UcpWorker*>(self);
    if (worker.endpoints_.contains(endpoint)) worker.events_.on_broken(endpoint, ::ucs_status_string(status));
  }

  Loop& loop_;
  BufferPool& pool_;
  WorkerEvents& events_;
  ucp_context_h context_ = nullptr;
  ucp_mem_h pool_memory_ = nullptr;
  ucp_datatype_t copied_into_ = 0;
  ucp_worker_h worker_ = nullptr;
  ucp_listener_h listener_ = nullptr;
  int wake_descriptor_ = -1;
  bool is_armed_ = false;
  std::atomic<uint64_t> copied_bytes_ = 0;
  std::set<Endpoint> endpoints_;
  std::unordered_map<const Transfer*, std::unique_ptr<Transfer>> transfers_;
};

}  // namespace

Result<std::unique_ptr<Worker>> Worker::create(Loop& loop, BufferPool& pool, const Settings& settings,
                                               WorkerEvents& events) {
  const Instant began = Clock::now();
  auto worker = std::make_unique<UcpWorker>(loop, pool, events);
  if (const auto started = worker->start(settings); !started)
    return Failure(Error{EPROTONOSUPPORT, started.error().message});
  note_success(began);
  return worker;
}

std::string version() { return ::ucp_get_version_string(); }

}  // namespace cistern::transport::ucx
