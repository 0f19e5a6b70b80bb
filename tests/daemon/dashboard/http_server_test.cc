#include "daemon/dashboard/http_server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <list>
#include <optional>
#include <stdexcept>

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;

class Caller {
 public:
  explicit Caller(const HttpServer& server) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address = {.sin_family = AF_INET,
                                 .sin_port = htons(server.address().port),
                                 .sin_addr = {htonl(INADDR_LOOPBACK)}};
    REQUIRE(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0);
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { close(socket_); }

  void Send(const std::string& text) const {
    send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
  }

  bool HearsWithin(int milliseconds) const {
    pollfd wanted = {.fd = socket_, .events = POLLIN};
    return poll(&wanted, 1, milliseconds) == 1;
  }

  std::string ReadToEnd() const {
    std::string text;
    std::array<char, 4096> block{};
    for (ssize_t count = 0; (count = read(socket_, block.data(), block.size())) > 0;) {
      text.append(block.data(), count);
    }
    return text;
  }

 private:
  int socket_;
};

HttpResponse Echo(const HttpRequest& request) {
  if (request.path == "/throw") throw std::runtime_error("a \"fault\"\n<");
  return {.body = request.host + " " + request.path + " " + request.local_address};
}

HttpOptions Patient() {
  return {.listen = {"127.0.0.1", 0}, .deadline = std::chrono::hours(1)};
}

std::string Ask(const HttpServer& server, const std::string& request) {
  const Caller caller(server);
  caller.Send(request);
  return caller.ReadToEnd();
}

TEST_CASE("a reply is whole, has safe headers, and ends its connection") {
  const HttpServer server(Patient(), Echo);
  const std::string reply =
      Ask(server, "GET /a%20b?c=d HTTP/1.1\r\nHost: h\r\nRange: bytes=0-1,0-1\r\n\r\n");
  CHECK_THAT(reply, StartsWith("HTTP/1.1 200") && EndsWith("\r\n\r\nh /a b 127.0.0.1"));
  CHECK_THAT(reply, ContainsSubstring("X-Content-Type-Options: nosniff") &&
                        ContainsSubstring("Content-Security-Policy: default-src 'none'"));
  CHECK_THAT(Ask(server, "GET / HTTP/1.1\r\nHost: h\r\nHost: i\r\n\r\n"),
             EndsWith("\r\n\r\n / 127.0.0.1"));
}

TEST_CASE("what is not a small read is refused with the reason") {
  const HttpServer server(Patient(), Echo);
  CHECK_THAT(Ask(server, "DELETE / HTTP/1.1\r\n\r\n"),
             StartsWith("HTTP/1.1 405") && ContainsSubstring("Allow: GET, HEAD"));
  CHECK_THAT(Ask(server, "POST / HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n" +
                             std::string(40'000, 'a')),
             StartsWith("HTTP/1.1 405"));
  std::string headers;
  for (int count = 0; count < 10; ++count)
    headers += "A: " + std::string(4000, 'a') + "\r\n";
  CHECK_THAT(Ask(server, "GET / HTTP/1.1\r\n" + headers + "\r\n"),
             StartsWith("HTTP/1.1 400") && ContainsSubstring("at most 32 KiB"));
  CHECK_THAT(Ask(server, "GET /throw HTTP/1.1\r\n\r\n"),
             StartsWith("HTTP/1.1 500") && ContainsSubstring(R"("a \"fault\"\u000a\u003c")"));
}

TEST_CASE("a caller that drips bytes is cut off at the deadline") {
  const HttpServer server({.listen = {"127.0.0.1", 0}, .deadline = std::chrono::milliseconds(200)},
                          Echo);
  const Caller caller(server);
  int drips = 0;
  for (; drips < 3000 && !caller.HearsWithin(20); ++drips)
    caller.Send("a");
  REQUIRE(drips < 3000);
  CHECK(caller.ReadToEnd().empty());
}

TEST_CASE("silent callers hold up neither others nor the end") {
  std::optional<HttpServer> server(std::in_place, Patient(), Echo);
  std::list<Caller> silent;
  for (int count = 0; count < 20; ++count)
    silent.emplace_back(*server);
  CHECK_THAT(Ask(*server, "GET / HTTP/1.1\r\n\r\n"), StartsWith("HTTP/1.1 200"));
  server.reset();
  CHECK(silent.back().ReadToEnd().empty());
}

TEST_CASE("the port is not shared") {
  const HttpServer server(Patient(), Echo);
  CHECK_THROWS_WITH(HttpServer({.listen = server.address()}, Echo),
                    ContainsSubstring("the port is in use"));
}

}  // namespace
}  // namespace tessera
