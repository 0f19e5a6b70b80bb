#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <thread>

#include "daemon/rpc/tls_context.h"

struct bio_st;  // NOLINT(readability-identifier-naming): OpenSSL's name.

namespace tessera {

// An accepted socket, plain or under TLS, that is cut at a deadline however its peer behaves.
class HttpConnection {
 public:
  static constexpr size_t kMaxInputBytes = size_t{32} << 10;

  // Takes `socket` over, even if it throws. `stop` cuts the connection early.
  HttpConnection(int socket, const TlsContext& tls, std::chrono::milliseconds deadline,
                 const std::stop_token& stop);
  // Waits for the peer to hang up, since closing with input unread could destroy the reply.
  ~HttpConnection();

  // As read() and write(). Reading ends after kMaxInputBytes, and once the reply has begun, as if
  // the peer had sent no more.
  ssize_t Read(std::span<char> bytes);
  ssize_t Write(std::span<const char> bytes);

 private:
  using Channel = std::unique_ptr<bio_st, void (*)(bio_st*)>;

  Channel channel_;
  const int socket_;
  size_t readable_bytes_ = kMaxInputBytes;
  std::jthread watchdog_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace tessera
