// Holds each thread until all have arrived.
#pragma once

#ifdef __APPLE__  // which lacks the faster pthread_barrier_t
#include <condition_variable>
#include <mutex>

class Barrier {
 public:
  explicit Barrier(int threads) : threads_(threads) {}

  void wait() {
    std::unique_lock lock(mutex_);
    const long round = arrivals_++ / threads_;
    if (arrivals_ % threads_ == 0) all_arrived_.notify_all();
    all_arrived_.wait(lock, [&] { return arrivals_ / threads_ > round; });
  }

 private:
  long threads_, arrivals_ = 0;
  std::mutex mutex_;
  std::condition_variable all_arrived_;
};
#else
#include <pthread.h>

class Barrier {
 public:
  explicit Barrier(int threads) { pthread_barrier_init(&barrier_, nullptr, threads); }
  ~Barrier() { pthread_barrier_destroy(&barrier_); }

  void wait() { pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_;
};
#endif
