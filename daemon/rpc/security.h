#pragma once

#include <string>
#include <vector>

#include "daemon/rpc/tokens.h"

namespace tessera {

// As the operator gave them to `tessera serve`. An empty string is a flag that was left out.
struct SecurityFlags {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string read_token_file;
  std::string submit_token_file;
  std::string worker_token_file;
  bool insecure = false;
  std::vector<std::string> read_roots;
  std::vector<std::string> write_roots;
  std::vector<std::string> allowed_hosts;
};

// Whom a server lets in, and what jobs may touch. The default suits a machine with one user.
struct Security {
  Tokens tokens;
  // PEM. With `certificate` both ports speak TLS; with `client_authority` it is mutual.
  std::string certificate;
  std::string key;
  std::string client_authority;
  // Allows listening beyond loopback without TLS or without tokens.
  bool insecure = false;
  // Any of them, or listening beyond loopback, confines jobs; see JobRoots.
  std::vector<std::string> read_roots;
  std::vector<std::string> write_roots;
  // The names that HTTP's Host header may hold, apart from loopback's and the one listened at.
  std::vector<std::string> allowed_hosts;
};

// Reads and checks the files. Throws std::invalid_argument.
Security LoadSecurity(const SecurityFlags& flags);

// Throws std::invalid_argument unless `security` is enough to listen at `host`, which `flag` gave.
void CheckMayListen(const Security& security, const std::string& host, const std::string& flag);

}  // namespace tessera
