#include "transport/ucx/worker.hpp"

#include <spdlog/spdlog.h>
#include <sys/eventfd.h>
#include <ucp/api/ucp.h>

#include <array>
#include <cstring>
#include <mutex>
#include <semaphore>
#include <sstream>
#include <unordered_map>

#include "transport/runtime/descriptor.hpp"

extern "C" {
#include <ucs/async/async_fwd.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/log_def.h>
}

namespace cistern::ucx {
namespace {

constexpr unsigned kMessageId = 1;

Result<> check(ucs_status_t status, std::string_view what) {
  if (status == UCS_OK) return {};
  return fail(EHOSTUNREACH, "{}: {}", what, ::ucs_status_string(status));
}

// UCX's own defaults reach a third of TCP's speed. What the user has set wins.
void set_defaults(const sockaddr_in& address) {
  const auto prefer = [](const char* name, const char* value) { ::setenv(name, value, 0); };
  prefer("UCX_TCP_TX_SEG_SIZE", "256k");
  prefer("UCX_TCP_RX_SEG_SIZE", "256k");
  prefer("UCX_RNDV_THRESH", "256k");
  prefer("UCX_TCP_CM_REUSEADDR", "y");
  prefer("UCX_SOCKADDR_TLS_PRIORITY", "tcp");
  // Else it prints tables at the level of logging that `log_garbage` needs.
  if (UCP_API_VERSION >= UCP_VERSION(1, 14)) prefer("UCX_PROTO_INFO", "n");
  if (UCP_API_VERSION >= UCP_VERSION(1, 22)) prefer("UCX_PRINT_TRANSPORT_TABLES", "n");

  // Shared memory loses wake-ups between network namespaces.
  prefer("UCX_TLS", "^sm");
  // Else UCX opens data ports on every other interface.
  if (is_loopback(address)) prefer("UCX_NET_DEVICES", "lo");
}

// UCX drops what is not a connection request, and says so only among its debugging messages.
ucs_log_func_rc_t notice_garbage(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                 ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                 const char* format, va_list arguments) {
  // An accepted socket on which no whole request has come.
  constexpr std::string_view kUnintroduced = "state=17): remote peer ";
  if (level <= UCS_LOG_LEVEL_WARN || level == UCS_LOG_LEVEL_PRINT) return UCS_LOG_FUNC_RC_CONTINUE;
  std::array<char, 256> text{};
  if (std::string_view(format).contains("disconnected/rejected"))
    std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::string_view line = text.data();
  if (const size_t found = line.find(kUnintroduced); found != std::string_view::npos) {
    const std::string_view rest = line.substr(found + kUnintroduced.size());
    spdlog::warn("refused a peer {}: it does not speak this version of UCX", rest.substr(0, rest.find(' ')));
  }
  return UCS_LOG_FUNC_RC_STOP;
}

void log_garbage() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::getenv("UCX_LOG_LEVEL") != nullptr) return;
    ::ucs_log_push_handler(notice_garbage);
    ::ucs_global_opts_set_value("LOG_LEVEL", "debug");
  });
}

// UCX would print them on standard output, which programs parse.
ucs_log_func_rc_t divert_warnings(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                  ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                  const char* format, va_list arguments) {
  if (level != UCS_LOG_LEVEL_WARN && level != UCS_LOG_LEVEL_ERROR) return UCS_LOG_FUNC_RC_CONTINUE;
  std::array<char, 1024> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  std::fprintf(stderr, "UCX: %s\n", text.data());
  return UCS_LOG_FUNC_RC_STOP;
}

Result<ucp_context_h> start_ucx() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::getenv("UCX_LOG_FILE") == nullptr) ::ucs_log_push_handler(divert_warnings);
  });
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  TRY(check(::ucp_init(&params, nullptr, &context), "UCX does not start"));
  return context;
}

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
  Descriptor event_{::eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK)};
  bool paused_;
};

class UcpWorker final : public Worker, Poller {
 public:
  UcpWorker(Loop& loop, BufferPool& pool, WorkerEvents& events) : loop_(loop), pool_(pool), events_(events) {}

  ~UcpWorker() override {
    loop_.set_poller(nullptr);
    const EventThreadPause pause;
    if (listener_ != nullptr) ::ucp_listener_destroy(listener_);
    while (!endpoints_.empty()) disconnect(*endpoints_.begin());
    const Instant deadline = Clock::now() + 1s;
    while (!transfers_.empty() && Clock::now() < deadline) progress();
    if (worker_ != nullptr) ::ucp_worker_destroy(worker_);
    if (pool_memory_ != nullptr) ::ucp_mem_unmap(context_, pool_memory_);
    if (context_ != nullptr) ::ucp_cleanup(context_);
  }

  Result<> start(const sockaddr_in& address) {
    TRY(await_link(address));
    set_defaults(address);
    TRY(create_worker());
    TRY(create_listener(address));
    log_garbage();
    loop_.set_poller(this);
    return {};
  }

  [[nodiscard]] Address address() const override { return address_; }
  [[nodiscard]] bool sending() const override { return !transfers_.empty(); }

  Result<Endpoint> connect(const sockaddr_in& peer) override {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = {reinterpret_cast<const sockaddr*>(&peer), sizeof peer};
    return create_endpoint(params);
  }

  void send(Endpoint endpoint, const Header& header, Bytes payload) override {
    Transfer& transfer = begin_transfer(endpoint, header, std::move(payload));
    ucp_request_param_t params = transfer_params(transfer);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_AM_SEND_FLAG_REPLY;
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
  [[nodiscard]] std::set<std::string> lanes(Endpoint endpoint) const override {
    std::set<std::string> names;
    for (const std::string& line : printed_lines([&](FILE* stream) {
           ::ucp_ep_print_info(endpoint, stream);
         })) {  // "lane[1]:  2:tcp/lo.0 md[1] ..."
      const size_t slash = line.find('/');
      if (!line.contains("lane[") || slash == std::string::npos) continue;
      const size_t start = line.rfind(':', slash) + 1;
      names.insert(line.substr(start, slash - start));
    }
    return names;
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

  bool progress() override { return ::ucp_worker_progress(worker_) > 0; }
  bool arm() override { return ::ucp_worker_arm(worker_) == UCS_OK; }
  [[nodiscard]] int wake_descriptor() const override { return wake_descriptor_; }

  Result<> create_worker() {
    LET(context_, start_ucx());

    ucp_mem_map_params_t memory{};
    memory.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    memory.address = pool_.region().data();
    memory.length = pool_.region().size();
    if (::ucp_mem_map(context_, &memory, &pool_memory_) != UCS_OK) {
      pool_memory_ = nullptr;
      spdlog::warn("can't register the transfer buffers, so RDMA will be slower; raise `ulimit -l`");
    }

    const ucp_worker_params_t single_threaded{};
    TRY(check(::ucp_worker_create(context_, &single_threaded, &worker_), "UCX has no usable transport"));
    TRY(check(::ucp_worker_get_efd(worker_, &wake_descriptor_), "UCX can't report events"));

    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = kMessageId;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = on_arrival;
    handler.arg = this;
    return check(::ucp_worker_set_am_recv_handler(worker_, &handler), "UCX can't receive");
  }

  Result<> create_listener(sockaddr_in address) {
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {reinterpret_cast<const sockaddr*>(&address), sizeof address};
    params.conn_handler = {on_connection, this};
    const std::string what = "can't listen on " + format_address(address);
    TRY(check(::ucp_listener_create(worker_, &params, &listener_), what));
    ucp_listener_attr_t bound{};
    bound.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    TRY(check(::ucp_listener_query(listener_, &bound), what));
    std::memcpy(&address, &bound.sockaddr, sizeof address);
    address_ = format_address(address);
    return {};
  }

  Result<Endpoint> create_endpoint(ucp_ep_params_t params) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {on_error, this};
    Endpoint endpoint = nullptr;
    TRY(check(::ucp_ep_create(worker_, &params, &endpoint), "can't connect"));
    endpoints_.insert(endpoint);
    return endpoint;
  }

  Transfer& begin_transfer(Endpoint endpoint, const Header& header, Bytes payload) {
    auto transfer = std::make_unique<Transfer>(this, endpoint, header, std::move(payload));
    const Transfer* const key = transfer.get();
    return *transfers_.emplace(key, std::move(transfer)).first->second;
  }

  ucp_request_param_t transfer_params(Transfer& transfer) const {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &transfer;
    const char* const data = transfer.payload.view.data();
    const auto region = pool_.region();
    if (pool_memory_ != nullptr && std::less_equal<>()(region.data(), data) &&
        std::less<>()(data, region.data() + region.size())) {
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
    const Space space = pool_.take(size);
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
    settle(::ucp_am_recv_data_nbx(worker_, data, space.span.data(), size, &params), transfer);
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
    if (const auto endpoint = worker.create_endpoint(params)) worker.events_.on_accepted(*endpoint);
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
  ucp_worker_h worker_ = nullptr;
  ucp_listener_h listener_ = nullptr;
  int wake_descriptor_ = -1;
  Address address_;
  std::set<Endpoint> endpoints_;
  std::unordered_map<const Transfer*, std::unique_ptr<Transfer>> transfers_;
};

}  // namespace

Result<std::unique_ptr<Worker>> Worker::listen(Loop& loop, BufferPool& pool, sockaddr_in address,
                                               WorkerEvents& events) {
#if UCP_API_MAJOR == 1 && UCP_API_MINOR < 14
  spdlog::warn("UCX 1.13 aborts when garbage reaches its port, and can't talk to newer versions of UCX");
#endif
  auto worker = std::make_unique<UcpWorker>(loop, pool, events);
  TRY(worker->start(address));
  return worker;
}

Result<std::set<std::string>> find_lanes() {
  set_defaults({});
  LET(ucp_context* const context, start_ucx());
  std::set<std::string> lanes;
  for (const std::string& line :
       printed_lines([&](FILE* stream) { ::ucp_context_print_info(context, stream); })) {
    // "resource 1  :  md 1  dev 1  flags -- tcp/lo"
    if (line.contains(" resource ")) lanes.insert(line.substr(line.rfind(' ') + 1));
  }
  ::ucp_cleanup(context);
  return lanes;
}

std::string version() { return ::ucp_get_version_string(); }

}  // namespace cistern::ucx
