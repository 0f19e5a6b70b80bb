#include "daemon/dashboard/http_connection.h"

#include <openssl/bio.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <new>

namespace tessera {
namespace {

void CutAfter(const std::stop_token& done, int socket, std::chrono::milliseconds deadline) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, done, deadline, [] { return false; });
  shutdown(socket, SHUT_RDWR);
}

}  // namespace

HttpConnection::HttpConnection(int socket, const TlsContext& tls,
                               std::chrono::milliseconds deadline, const std::stop_token& stop)
    : channel_(BIO_new_socket(socket, BIO_CLOSE), &BIO_free_all),
      socket_(socket),
      watchdog_(CutAfter, socket, deadline),
      on_stop_(stop, [this] { watchdog_.request_stop(); }) {
  const auto wrap_in = [this](BIO* layer) {
    if (layer == nullptr || !channel_) throw std::bad_alloc();
    BIO* const inner = channel_.release();
    channel_.reset(BIO_push(layer, inner));
  };
  if (tls) wrap_in(BIO_new_ssl(tls.get(), /*client=*/0));
  // The parser reads byte by byte.
  wrap_in(BIO_new(BIO_f_buffer()));
}

HttpConnection::~HttpConnection() {
  BIO_ssl_shutdown(channel_.get());
  ERR_clear_error();
  shutdown(socket_, SHUT_WR);
  std::array<char, 4096> unread{};
  size_t drained = 0;
  while (drained < 32 * kMaxInputBytes) {
    const ssize_t count = recv(socket_, unread.data(), unread.size(), 0);
    if (count <= 0) break;
    drained += count;
  }
}

ssize_t HttpConnection::Read(std::span<char> bytes) {
  const size_t wanted = std::min(bytes.size(), readable_bytes_);
  if (wanted == 0) return 0;
  const int count = BIO_read(channel_.get(), bytes.data(), static_cast<int>(wanted));
  if (count > 0) readable_bytes_ -= count;
  return count;
}

ssize_t HttpConnection::Write(std::span<const char> bytes) {
  readable_bytes_ = 0;
  const int size = static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX));
  const int count = BIO_write(channel_.get(), bytes.data(), size);
  return count > 0 && BIO_flush(channel_.get()) == 1 ? count : -1;
}

}  // namespace tessera
