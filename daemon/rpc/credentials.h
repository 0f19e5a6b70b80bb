// How a caller proves who it is, and how it knows its coordinator.
#pragma once

#include <map>
#include <string>

#include "daemon/rpc/tokens.h"

namespace tessera {

struct Credentials {
  // Empty sends none.
  std::string token;
  // PEM. With `authority` the connection is TLS; the other two are for mutual TLS.
  std::string authority;
  std::string certificate;
  std::string key;
  // Lets the token leave this machine without TLS.
  bool insecure = false;
};

// These read the files that TESSERA_TLS_CA, TESSERA_TLS_CERT and TESSERA_TLS_KEY name, and
// TESSERA_INSECURE. A client's token is in TESSERA_TOKEN_FILE, and a worker's or a launcher's in
// TESSERA_WORKER_TOKEN_FILE. They throw std::invalid_argument.
Credentials ClientCredentials();
Credentials WorkerCredentials();

// Throws std::invalid_argument if calling `host` would send the token over a network in the clear,
// and that was not asked for.
void CheckTokenIsProtected(const Credentials& credentials, const std::string& host);

// Random tokens for a coordinator that serves only its own process and that process's workers. No
// disk ever holds them.
class PrivateTokens {
 public:
  // Throws std::system_error.
  PrivateTokens();
  PrivateTokens(const PrivateTokens&) = delete;
  PrivateTokens& operator=(const PrivateTokens&) = delete;
  ~PrivateTokens();

  const Tokens& tokens() const { return tokens_; }
  Credentials client() const { return {.token = tokens_.submit}; }
  Credentials worker() const { return {.token = tokens_.worker}; }

  // Replaces the credentials in a worker's environment. They work for as long as this object lives.
  void GiveToWorker(std::map<std::string, std::string>& environment) const;

 private:
  Tokens tokens_;
  int worker_file_ = -1;
};

}  // namespace tessera
