#include "daemon/rpc/tls_context.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <stdexcept>
#include <vector>

namespace tessera {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Input = std::unique_ptr<BIO, decltype(&BIO_free)>;

[[noreturn]] void Fail(const std::string& source, const char* cause_and_remedy) {
  ERR_clear_error();
  throw std::invalid_argument(source + ": " + cause_and_remedy);
}

Input InputOf(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), &BIO_free};
}

// Keeps OpenSSL from asking on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*data*/) {
  return -1;
}

std::vector<Certificate> CertificatesIn(const std::string& pem, const std::string& source) {
  const Input input = InputOf(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(input.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next, &X509_free);
  }
  if (certificates.empty()) {
    Fail(source, "there is no certificate. Name a PEM file, with a line BEGIN CERTIFICATE.");
  }
  ERR_clear_error();  // The end of the text counts as one.
  return certificates;
}

TlsContext ContextWith(const std::string& certificate, const std::string& key,
                       const std::string& source) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), &SSL_CTX_free);
  if (!context) throw std::runtime_error("cannot set up OpenSSL");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);

  const std::vector<Certificate> chain = CertificatesIn(certificate, source);
  bool is_usable = SSL_CTX_use_certificate(context.get(), chain.front().get()) == 1;
  for (size_t index = 1; index < chain.size(); ++index) {
    is_usable = is_usable && SSL_CTX_add1_chain_cert(context.get(), chain[index].get()) == 1;
  }
  if (!is_usable) Fail(source, "OpenSSL finds the certificate too weak. Make one with a new key.");

  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> parsed(
      PEM_read_bio_PrivateKey(InputOf(key).get(), nullptr, NoPassword, nullptr), &EVP_PKEY_free);
  if (!parsed) Fail(source, "there is no private key. Name a PEM file without a password.");
  if (SSL_CTX_use_PrivateKey(context.get(), parsed.get()) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    Fail(source, "the key is not the certificate's. Name the two files of one pair.");
  }
  return context;
}

}  // namespace

TlsContext MakeServerContext(const std::string& certificate, const std::string& key,
                             const std::string& authority) {
  constexpr char kSource[] = "TLS";
  TlsContext context = ContextWith(certificate, key, kSource);
  // Every connection is verified in full.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_num_tickets(context.get(), 0);
  if (authority.empty()) return context;
  for (const Certificate& trusted : CertificatesIn(authority, kSource)) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), trusted.get());
  }
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return context;
}

void CheckKeyPair(const std::string& certificate, const std::string& key,
                  const std::string& source) {
  ContextWith(certificate, key, source);
}

void CheckAuthority(const std::string& authority, const std::string& source) {
  CertificatesIn(authority, source);
}

}  // namespace tessera
