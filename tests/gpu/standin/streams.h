// A device that computes nothing and keeps real time: streams are queues of timed work.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

constexpr size_t kQueueLength = 1024;  // a launch beyond it blocks
constexpr double kLatency = 5e-6;
constexpr int kMaxRanks = 4, kMaxCollectives = 1 << 16;

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void nap(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

struct Work {
  double seconds = 0;
  std::shared_ptr<Work> after;  // on another stream
  int collective = -1;          // its number, the same on every rank
  double launched_at = now();
  double done_at = INFINITY;  // until all that it depends on is known
  double waited_until = 0;    // for the other ranks
};
using Queued = std::shared_ptr<Work>;

class Streams {
 public:
  Queued launch(int stream, Work work) {
    if (Queued oldest = oldest_if_full(stream)) wait(oldest);
    std::lock_guard lock(mutex_);
    work.launched_at = now();
    auto& queue = queues_[stream];
    queue.last = std::make_shared<Work>(work);
    queue.unscheduled.push_back(queue.last);
    queue.in_flight.push_back(queue.last);
    schedule();
    return queue.last;
  }

  double done_at(const Queued& work) {
    std::lock_guard lock(mutex_);
    schedule();
    return work ? work->done_at : 0;
  }

  Queued last(int stream) {
    std::lock_guard lock(mutex_);
    return queues_[stream].last;
  }

  void wait(const Queued& work) {
    for (double left; (left = done_at(work) - now()) > 0;) nap(std::isinf(left) ? 2e-4 : left);
  }

  // The ranks note in this file when their streams arrive at each collective.
  void connect(const char* path, int rank, int size) {
    size_t bytes = sizeof(double) * kMaxRanks * kMaxCollectives;
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, bytes)) abort();
    void* shared = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    arrivals_ = static_cast<std::atomic<double>*>(shared), rank_ = rank, size_ = size;
    // A device goes on while its host is busy.
    std::thread([this] {
      for (;; nap(1e-3)) done_at(nullptr);
    }).detach();
  }

 private:
  struct Queue {
    std::deque<Queued> unscheduled, in_flight;
    Queued last;
    double free_at = 0;
  };

  Queued oldest_if_full(int stream) {
    std::lock_guard lock(mutex_);
    auto& in_flight = queues_[stream].in_flight;
    while (!in_flight.empty() && in_flight.front()->done_at <= now()) in_flight.pop_front();
    return in_flight.size() < kQueueLength ? nullptr : in_flight.front();
  }

  void schedule() {
    for (bool moved = true; std::exchange(moved, false);)
      for (auto& [_, queue] : queues_)
        for (; !queue.unscheduled.empty(); moved = true) {
          Work& work = *queue.unscheduled.front();
          double start = std::max(queue.free_at, work.launched_at + kLatency);
          if (work.after) start = std::max(start, work.after->done_at);
          if (work.collective >= 0 && !std::isinf(start)) start = meet(work, start);
          if (std::isinf(start)) break;
          queue.free_at = work.done_at = start + work.seconds;
          work.after = nullptr;
          queue.unscheduled.pop_front();
        }
  }

  // When the last rank arrives. One may tell of that late, but what was seen to wait has waited.
  double meet(Work& work, double arrival) {
    auto* ranks = arrivals_ + work.collective * kMaxRanks;
    ranks[rank_] = arrival;
    for (int rank = 0; rank < size_; rank++)
      arrival = ranks[rank] ? std::max<double>(arrival, ranks[rank]) : INFINITY;
    if (std::isinf(arrival)) work.waited_until = now();
    return std::max(arrival, work.waited_until);
  }

  std::mutex mutex_;
  std::map<int, Queue> queues_;
  std::atomic<double>* arrivals_ = nullptr;
  int rank_ = 0, size_ = 1;
};
