// A process group's back end that behaves as NCCL's does, and moves no data between the ranks.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

extern "C" void standin_collective(int device, int number, double seconds);

class Collectives final : public c10d::Backend {
  using Tensors = std::vector<at::Tensor>;
  using Handle = c10::intrusive_ptr<c10d::Work>;
  static constexpr double kSeconds = 1e-4;

  static c10::Stream current(c10::Device device) {
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  }

  // Its future is complete at once. Waiting for either only makes the current stream wait.
  struct Running final : c10d::Work {
    Running(c10::Device device, const Tensors& results)
        : device(device),
          end(device.type()),
          future(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                          std::vector{device})) {
      end.record(current(device));
      future->markCompleted(results);
    }
    bool isCompleted() override { return end.query(); }
    bool wait(std::chrono::milliseconds) override {
      end.block(current(device));
      if (is_barrier) current(device).synchronize();
      return true;
    }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future; }

    c10::Device device;
    c10::Event end;
    c10::intrusive_ptr<c10::ivalue::Future> future;
    bool is_barrier = false;
  };

  // A synchronous one runs on the current stream, and has no handle.
  c10::intrusive_ptr<Running> run(const Tensors& results, bool is_async) {
    c10::Event ready(device_.type());
    if (is_async) ready.record(current(device_)), ready.block(stream_);
    c10::StreamGuard guard(is_async ? stream_ : current(device_));
    standin_collective(device_.index(), count_++, kSeconds);
    return is_async ? c10::make_intrusive<Running>(device_, results) : nullptr;
  }

  void repeat(const at::Tensor& whole, const at::Tensor& part) {
    for (auto& chunk : whole.view(-1).chunk(size_)) chunk.copy_(part.reshape(-1));
  }

  c10::Device device_;
  c10::Stream stream_;
  std::atomic<int> count_ = 0;

 public:
  Collectives(int rank, int size, c10::Device device)
      : Backend(rank, size),
        device_(device),
        stream_(c10::impl::VirtualGuardImpl(device.type()).getNewStream(device, 0)) {}

  const std::string getBackendName() const override { return "standin"; }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return run(tensors, options.asyncOp);
  }
  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return run(tensors, options.asyncOp);
  }
  Handle allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override {
    for (auto& output : outputs[0]) output.copy_(inputs[0]);
    return run(outputs[0], options.asyncOp);
  }
  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    repeat(output, input);
    return run({output}, options.asyncOp);
  }
  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    output.view(-1).copy_(input.view(-1).chunk(size_)[rank_]);
    return run({output}, options.asyncOp);
  }
  Handle scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                 const c10d::ScatterOptions& options) override {
    if (!inputs.empty()) outputs[0].copy_(inputs[0][rank_]);
    return run(outputs, options.asyncOp);
  }
  Handle barrier(const c10d::BarrierOptions& options) override {
    auto running = run({}, options.asyncOp);
    if (running)
      running->is_barrier = true;
    else
      current(device_).synchronize();
    return running;
  }
};
