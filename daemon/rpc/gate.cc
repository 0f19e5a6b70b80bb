#include "daemon/rpc/gate.h"

#include <grpc/credentials.h>
#include <grpc/grpc_security.h>
#include <grpc/slice.h>

#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "daemon/rpc/method_roles.h"

namespace tessera {
namespace {

std::string_view TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

std::string_view HeaderNamed(std::string_view name, std::span<const grpc_metadata> headers) {
  for (const grpc_metadata& header : headers) {
    if (TextOf(header.key) == name) return TextOf(header.value);
  }
  return {};
}

using Verdict = std::pair<grpc_status_code, std::string>;

Verdict Judge(const Tokens& tokens, std::span<const grpc_metadata> headers) {
  const std::optional<Role> needed = RoleForMethod(HeaderNamed(":path", headers));
  if (!needed) {
    return {GRPC_STATUS_UNIMPLEMENTED,
            "this coordinator has no such method. Use a client of its version."};
  }
  const std::optional<Denial> denial =
      Authorize(tokens, HeaderNamed("authorization", headers), *needed);
  if (!denial) return {GRPC_STATUS_OK, ""};
  return {denial->is_known ? GRPC_STATUS_PERMISSION_DENIED : GRPC_STATUS_UNAUTHENTICATED,
          denial->message};
}

void ProcessHeaders(void* tokens, grpc_auth_context* /*context*/, const grpc_metadata* headers,
                    size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  Verdict verdict;
  try {
    verdict = Judge(*static_cast<const Tokens*>(tokens), {headers, count});
  } catch (const std::exception& error) {
    verdict = {GRPC_STATUS_INTERNAL, error.what()};
  }
  done(call, nullptr, 0, nullptr, 0, verdict.first, verdict.second.c_str());
}

grpc_server_credentials* TransportFor(const Security& security) {
  if (security.certificate.empty()) return grpc_insecure_server_credentials_create();
  const bool is_mutual = !security.client_authority.empty();
  grpc_ssl_pem_key_cert_pair pair = {security.key.c_str(), security.certificate.c_str()};
  return grpc_ssl_server_credentials_create_ex(
      is_mutual ? security.client_authority.c_str() : nullptr, &pair, 1,
      is_mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
      nullptr);
}

// On gRPC's C interface, because the C++ one checks headers only under TLS.
class Gate final : public grpc::ServerCredentials {
 public:
  explicit Gate(const Security& security) : grpc::ServerCredentials(TransportFor(security)) {
    grpc_server_credentials_set_auth_metadata_processor(
        c_creds(), {.process = ProcessHeaders,
                    .destroy = [](void* tokens) { delete static_cast<Tokens*>(tokens); },
                    .state = new Tokens(security.tokens)});
  }
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MakeGate(const Security& security) {
  return std::make_shared<Gate>(security);
}

}  // namespace tessera
