#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "daemon/rpc/address.h"
#include "daemon/rpc/tls_context.h"

namespace tessera {

// A GET or a HEAD. No other method reaches a handler.
struct HttpRequest {
  std::string path;
  std::map<std::string, std::string> query;
  // These two are empty unless the header came exactly once.
  std::string host;
  std::string authorization;
  // The IP address that the caller connected to.
  std::string local_address;
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
};

// {"error": message}.
HttpResponse HttpError(int status, const std::string& message);

struct HttpOptions {
  HostPort listen;
  // Null speaks plain HTTP.
  TlsContext tls;
  // For all of a connection: its handshake, its one request and the reply.
  std::chrono::milliseconds deadline = std::chrono::seconds(15);
};

// Read-only HTTP, with bounds on the threads, the time and the memory that callers can take. It
// runs on threads of its own.
class HttpServer {
 public:
  // Called from several threads. What it throws becomes a 500.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // Answers once this returns. Throws std::runtime_error if the port cannot be had.
  HttpServer(const HttpOptions& options, Handler handler);
  // Cuts the open connections, and waits for their handlers.
  ~HttpServer();

  // With the port that was bound.
  const HostPort& address() const { return address_; }

 private:
  class Listener;

  HostPort address_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace tessera
