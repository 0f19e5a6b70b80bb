// PEM texts, as OpenSSL understands them.
#pragma once

#include <memory>
#include <string>

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's name.

namespace tessera {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// For TLS 1.2 and later. With an `authority`, peers must show a certificate that it signed. Throws
// std::invalid_argument if one of the checks below would.
TlsContext MakeServerContext(const std::string& certificate, const std::string& key,
                             const std::string& authority);

// These throw std::invalid_argument, which begins with `source`, the flags or variables.
void CheckKeyPair(const std::string& certificate, const std::string& key,
                  const std::string& source);
void CheckAuthority(const std::string& authority, const std::string& source);

}  // namespace tessera
