// The patterns on UCX's tagged messages, as Open MPI uses them. The tag is the sender's rank.
#include <ucp/api/ucp.h>

#include <cstdlib>
#include <vector>

#include "cli/text.hpp"
#include "library.hpp"

namespace dapple::tool {
namespace {

void check_ucx(ucs_status_t status, const char* call) {
  if (status != UCS_OK) throw std::runtime_error(concat(call, ": ", ucs_status_string(status)));
}

class Ucx final : public Library {
 public:
  explicit Ucx(const Rank& rank) : number_(rank.number) {
    ::setenv("UCX_TLS", rank.tcp ? "tcp" : "sm,self", 1);
    ::setenv("UCX_NET_DEVICES", rank.interface.c_str(), 1);
    ucp_params_t settings{};
    settings.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_TAG_SENDER_MASK;
    settings.features = UCP_FEATURE_TAG;
    settings.tag_sender_mask = kWholeTag;
    ucp_context_h context = nullptr;
    check_ucx(ucp_init(&settings, nullptr, &context), "ucp_init");
    ucp_worker_params_t worker{};
    worker.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker.thread_mode = UCS_THREAD_MODE_SINGLE;
    check_ucx(ucp_worker_create(context, &worker, &worker_), "ucp_worker_create");
  }

  std::string address() override {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check_ucx(ucp_worker_get_address(worker_, &address, &size), "ucp_worker_get_address");
    return {reinterpret_cast<const char*>(address), size};
  }

  void connect(const std::map<unsigned, std::string>& addresses) override {
    endpoints_.resize(addresses.rbegin()->first + 1);
    for (const auto& [number, address] : addresses) {
      ucp_ep_params_t settings{};
      settings.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
      settings.address = reinterpret_cast<const ucp_address_t*>(address.data());
      check_ucx(ucp_ep_create(worker_, &settings, &endpoints_[number]), "ucp_ep_create");
    }
  }

  void send(unsigned peer, Buffer data, Transfer* transfer) override {
    ucp_request_param_t settings;
    settings.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    settings.cb.send = finish;
    settings.user_data = transfer;
    note(ucp_tag_send_nbx(endpoints_[peer], data.data(), data.size(), number_, &settings),
         transfer);
  }

  void receive(unsigned peer, Buffer space, Transfer& transfer) override {
    ucp_request_param_t settings;
    settings.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    settings.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* /*info*/,
                          void* user_data) { finish(request, status, user_data); };
    settings.user_data = &transfer;
    note(ucp_tag_recv_nbx(worker_, space.data(), space.size(), peer, kWholeTag, &settings),
         &transfer);
  }

  bool progress() override {
    const bool worked = ucp_worker_progress(worker_) != 0;
    check_ucx(failure_, "a transfer");
    return worked;
  }

 private:
  static constexpr ucp_tag_t kWholeTag = ~ucp_tag_t{0};

  static void finish(void* request, ucs_status_t status, void* transfer) {
    if (status != UCS_OK) failure_ = status;
    if (transfer != nullptr) static_cast<Transfer*>(transfer)->done = true;
    ucp_request_free(request);
  }
  // No request means that it is done already.
  static void note(ucs_status_ptr_t request, Transfer* transfer) {
    if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), "a post");
    if (request == nullptr && transfer != nullptr) transfer->done = true;
  }

  static inline ucs_status_t failure_ = UCS_OK;
  unsigned number_;
  ucp_worker_h worker_ = nullptr;
  std::vector<ucp_ep_h> endpoints_;
};

}  // namespace

std::unique_ptr<Library> open_library(const Rank& rank) { return std::make_unique<Ucx>(rank); }

}  // namespace dapple::tool
