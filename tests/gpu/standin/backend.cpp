// Plugs the streams into PyTorch as an accelerator, with the rules of CUDA's driver. So events,
// streams, `torch.accelerator` and autograd's device threads are PyTorch's own code.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>

#include <set>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "group.h"
#include "streams.h"

namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
constexpr int kDevices = 2;
constexpr size_t kMemory = 1 << 26;
constexpr double kKernelSeconds = 2e-6;
constexpr double kPageableBytesPerSecond = 5e7, kPinnedBytesPerSecond = 2e8;

Streams& streams = *new Streams;
std::atomic<int> owner, contexts, waits, stream_count{1}, capturing{-1};
std::atomic<long> allocated, peak;
thread_local c10::DeviceIndex current;
thread_local c10::StreamId current_streams[kDevices];
thread_local bool is_computing;  // on the CPU, for which tensors are copied at no cost

void use_driver() {
  if (!owner) owner = getpid();
  if (owner == getpid()) return;
  fputs("the device was used in a forked child\n", stderr);
  abort();
}

void open_context(c10::DeviceIndex device) {
  use_driver();
  contexts |= 1 << device;
}

// A capture ends in an error after any such call, from any thread.
void refuse_in_capture() {
  if (capturing < 0) return;
  fputs("the device was asked about during a capture\n", stderr);
  abort();
}

int key(const c10::Stream& stream) { return stream.id() * kDevices + stream.device_index(); }
int current_key(int device) { return current_streams[device] * kDevices + device; }

Queued launch(int stream, Work work) {
  open_context(stream % kDevices);
  return stream == capturing ? nullptr : streams.launch(stream, work);
}

void wait_for(const Queued& work) {
  use_driver();
  refuse_in_capture();
  waits++;
  streams.wait(work);
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Index = c10::DeviceIndex;
  using Stream = c10::Stream;

  static Queued& queued(void* event) { return *static_cast<Queued*>(event); }
  static Index index(Device device) { return device.has_index() ? device.index() : current; }

  // As PyTorch does for CUDA, it selects the device and then the earlier one, which opens both.
  static void visit(Index device) { open_context(device), open_context(current); }

  c10::DeviceType type() const override { return kType; }
  Index deviceCount() const noexcept override { return kDevices; }
  Device getDevice() const override { return {kType, current}; }
  void setDevice(Device device) const override { open_context(current = device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    if (device.index() != current) open_context(device.index());
    return {kType, std::exchange(current, device.index())};
  }

  Stream make(Device device, c10::StreamId id) const {
    return Stream(Stream::UNSAFE, {kType, index(device)}, id);
  }
  Stream getStream(Device d) const override { return make(d, current_streams[index(d)]); }
  Stream getDefaultStream(Device d) const override { return make(d, 0); }
  Stream getNewStream(Device d, int) const override { return make(d, stream_count++); }
  Stream getStreamFromGlobalPool(Device d, bool) const override { return getNewStream(d, 0); }
  Stream exchangeStream(Stream s) const override {
    return make(s.device(), std::exchange(current_streams[s.device_index()], s.id()));
  }
  bool isStreamCapturing(const Stream& s) const override { return key(s) == capturing; }
  bool queryStream(const Stream& s) const override { return is_done(streams.last(key(s))); }
  void synchronizeStream(const Stream& s) const override { wait_for(streams.last(key(s))); }
  void synchronizeDevice(Index device) const override {
    for (int id = 0; id < stream_count; id++) wait_for(streams.last(id * kDevices + device));
  }

  void record(void** event, const Stream& s, Index device, c10::EventFlag) const override {
    TORCH_CHECK(device == -1 || device == s.device_index(), "the event is another device's");
    visit(s.device_index());
    if (!*event) *event = new Queued;
    queued(*event) = launch(key(s), {});
  }
  void block(void* event, const Stream& s) const override {
    if (event) launch(key(s), {0, queued(event)});
  }
  bool is_done(const Queued& work) const {
    open_context(current);
    refuse_in_capture();
    return streams.done_at(work) <= now();
  }
  bool queryEvent(void* event) const override { return !event || is_done(queued(event)); }
  void synchronizeEvent(void* event) const override {
    if (event) wait_for(queued(event));
  }
  double elapsedTime(void* first, void* second, Index device) const override {
    visit(device);
    TORCH_CHECK(queued(first) && queued(second), "the event was recorded in a capture");
    TORCH_CHECK(queryEvent(first) && queryEvent(second), "the event is not complete");
    return float(1000 * (queued(second)->done_at - queued(first)->done_at));
  }
  void destroyEvent(void* event, Index device) const noexcept override {
    if (event) visit(device), delete &queued(event);
  }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Memory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    open_context(current);
    TORCH_CHECK_WITH(OutOfMemoryError, allocated + bytes <= kMemory, "out of memory");
    peak = std::max<long>(peak, allocated += bytes);
    auto* block = new std::string(bytes, 0);
    auto release = [](void* block) {
      allocated -= static_cast<std::string*>(block)->size();
      delete static_cast<std::string*>(block);
    };
    return {block->data(), block, release, {kType, current}};
  }
  void copy_data(void* to, const void* from, size_t n) const override { memcpy(to, from, n); }
} memory;
REGISTER_ALLOCATOR(kType, &memory)

std::mutex pinning;
std::set<const void*>& pinned = *new std::set<const void*>;

struct PinnedMemory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    std::lock_guard lock(pinning);
    void* block = malloc(bytes);
    pinned.insert(block);
    auto release = [](void* block) {
      std::lock_guard lock(pinning);
      pinned.erase(block), free(block);
    };
    return {block, block, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t n) const override { memcpy(to, from, n); }
} pinned_memory;

void resize(const c10::Storage& storage, size_t bytes) {
  c10::DeviceGuard guard(storage.device());
  auto block = memory.allocate(bytes);
  memcpy(block.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(block));
  storage.set_nbytes(bytes);
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex device) const override { return contexts >> device & 1; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* block) const override {
    std::lock_guard lock(pinning);
    return pinned.count(block);
  }
  void resizePrivateUse1Bytes(const c10::Storage& s, size_t n) const override { resize(s, n); }
};
const bool has_hooks = (at::RegisterPrivateUse1HooksInterface(new Hooks), true);

template <class T>
using Maybe = std::optional<T>;
using at::Tensor;

Tensor empty(at::IntArrayRef size, Maybe<at::ScalarType> type, Maybe<at::Layout>,
             Maybe<at::Device> device, Maybe<bool>, Maybe<at::MemoryFormat> format) {
  c10::DeviceGuard guard(*device);
  return at::detail::empty_generic(size, &memory, kKeys, c10::dtype_or_default(type), format);
}

Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, Maybe<at::ScalarType> type,
                     Maybe<at::Layout>, Maybe<at::Device> device, Maybe<bool>) {
  c10::DeviceGuard guard(*device);
  return at::detail::empty_strided_generic(size, stride, &memory, kKeys,
                                           c10::dtype_or_default(type));
}

const Tensor& resize_(const Tensor& self, at::IntArrayRef size, Maybe<at::MemoryFormat>) {
  if (self.sizes() == size) return self;
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  size_t bytes = (self.numel() + self.storage_offset()) * self.itemsize();
  if (bytes > self.storage().nbytes()) resize(self.storage(), bytes);
  return self;
}

Tensor on_host(const Tensor& t) {
  if (t.is_cpu()) return t;
  return at::from_blob(t.data_ptr(), t.sizes(), t.strides(), t.options().device(c10::kCPU));
}

// A copy to or from the host blocks, unless it is pinned and asked not to.
Tensor copy(const Tensor& from, const Tensor& to, bool non_blocking) {
  on_host(to).copy_(on_host(from));
  if (is_computing) return to;
  const Tensor &host = from.is_cpu() ? from : to, &device = from.is_cpu() ? to : from;
  bool is_pinned = host.is_cpu() && Hooks().isPinnedPtr(host.storage().data());
  double rate = is_pinned ? kPinnedBytesPerSecond : kPageableBytesPerSecond;
  double seconds = host.is_cpu() ? host.nbytes() / rate : kKernelSeconds;
  Queued work = launch(current_key(device.get_device()), {seconds});
  if (host.is_cpu() && !(non_blocking && is_pinned)) wait_for(work);
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return ::copy(from, resize_(to, from.sizes(), {}), false);
}

at::Scalar item(const Tensor& self) {
  wait_for(streams.last(current_key(self.get_device())));
  return at::native::_local_scalar_dense_cpu(on_host(self));
}

// Any other operator is a tiny kernel, whose result the CPU works out at once.
void kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  int device = current;
  for (const auto& argument : torch::jit::last(stack, op.schema().arguments().size()))
    if (argument.isTensor() && argument.toTensor().defined() && !argument.toTensor().is_cpu())
      device = argument.toTensor().get_device();
  launch(current_key(device), {kKernelSeconds});
  bool was_computing = std::exchange(is_computing, true);
  at::native::cpu_fallback(op, stack);
  is_computing = was_computing;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("resize_", resize_);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("_copy_from", copy);
  m.impl("_copy_from_and_resize", copy_and_resize);
  m.impl("_local_scalar_dense", item);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&kernel>());
}

}  // namespace

extern "C" {
void standin_busy(int device, double seconds) { launch(current_key(device), {seconds}); }
void standin_connect(const char* path, const char* group_name) {
  auto group = c10d::resolve_process_group(group_name);
  int rank = group->getRank(), size = group->getSize();
  streams.connect(path, rank, size);
  auto backend = c10::make_intrusive<Collectives>(rank, size, c10::Device(kType, current));
  backend->setGroupUid(group_name);
  group->setBackend(kType, c10d::ProcessGroup::CUSTOM, backend);
}
void standin_collective(int device, int number, double seconds) {
  launch(current_key(device), {seconds, nullptr, number});
}
void standin_capture(bool is_on) { capturing = is_on ? current_key(current) : -1; }
bool standin_is_capturing() { return open_context(current), capturing == current_key(current); }
int standin_contexts() { return contexts; }
int standin_owner() { return owner; }
int standin_waits() { return waits; }
long standin_peak() { return peak; }
long standin_memory() { return kMemory; }
long standin_allocated() { return allocated; }
}
