#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tessera {

// What a call needs. The submit token also reads; the worker token does nothing else.
enum class Role { kAnyone, kRead, kSubmit, kWorker };

// A server's secrets. With none of them, every caller may do everything.
struct Tokens {
  std::string read;
  std::string submit;
  std::string worker;

  bool empty() const { return read.empty() && submit.empty() && worker.empty(); }
};

// Reads a file that holds one token. Throws std::invalid_argument, which names `source`, the flag
// or variable, and never quotes the file.
std::string ReadTokenFile(const std::string& path, const std::string& source);

// The whole of a small file, or of a pipe. Throws as above.
std::string ReadSecretFile(const std::string& path, const std::string& source);

// 256 random bits, in hexadecimal.
std::string NewToken();

struct Denial {
  // Whether the token is one of the server's, but of another role.
  bool is_known = false;
  std::string message;
};

// Judges a call's Authorization header, which is empty if there was none. The time that it takes
// tells nothing about the tokens.
std::optional<Denial> Authorize(const Tokens& tokens, std::string_view authorization, Role needed);

}  // namespace tessera
