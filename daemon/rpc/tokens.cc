#include "daemon/rpc/tokens.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace tessera {
namespace {

constexpr size_t kMaxSecretBytes = size_t{1} << 20;
constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 1024;
constexpr char kMakeOne[] = "Write one alone into the file, as `openssl rand -hex 32 > FILE` does.";

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

Digest DigestOf(std::string_view text) {
  Digest digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) ==
      nullptr) {
    throw std::runtime_error("cannot compute a SHA-256 digest");
  }
  return digest;
}

// Digests have one length, so the comparison hides the token's too.
bool Matches(const Digest& offered, const std::string& token) {
  const Digest wanted = DigestOf(token);
  return CRYPTO_memcmp(offered.data(), wanted.data(), wanted.size()) == 0 && !token.empty();
}

std::string_view Trimmed(std::string_view text) {
  constexpr char kBlanks[] = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Empty if the header is of another scheme.
std::string_view BearerOf(std::string_view authorization) {
  const std::string scheme(authorization.substr(0, authorization.find(' ')));
  if (strcasecmp(scheme.c_str(), "Bearer") != 0) return {};
  return Trimmed(authorization.substr(scheme.size()));
}

std::string RemedyFor(Role needed) {
  const char* which = needed == Role::kSubmit ? "submit" : "read or submit";
  const bool is_worker = needed == Role::kWorker;
  return fmt::format(
      "Name a file that holds the coordinator's {} token in {}, or send the header "
      "`Authorization: Bearer TOKEN`.",
      is_worker ? "worker" : which, is_worker ? "TESSERA_WORKER_TOKEN_FILE" : "TESSERA_TOKEN_FILE");
}

}  // namespace

// The path stays out of the errors, since someone may have put the secret itself in its place.
std::string ReadSecretFile(const std::string& path, const std::string& source) {
  const auto close = [](FILE* file) { std::fclose(file); };
  std::string text(kMaxSecretBytes + 1, '\0');
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (file != nullptr) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (file == nullptr || std::ferror(file.get()) != 0) {
    throw std::invalid_argument(
        fmt::format("{}: cannot read the file that it names: {}. Give the file's path, not its "
                    "contents.",
                    source, std::generic_category().message(errno)));
  }
  if (text.empty() || text.size() > kMaxSecretBytes) {
    throw std::invalid_argument(fmt::format("{}: the file is {}. Name another.", source,
                                            text.empty() ? "empty" : "larger than 1 MiB"));
  }
  text.shrink_to_fit();
  return text;
}

std::string ReadTokenFile(const std::string& path, const std::string& source) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string text = ReadSecretFile(path, source);
  std::string_view token = text;
  while (token.starts_with(kByteOrderMark))
    token.remove_prefix(kByteOrderMark.size());
  token = Trimmed(token);
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw std::invalid_argument(
        fmt::format("{}: a token is one word of printable ASCII, but the file holds something "
                    "else. {}",
                    source, kMakeOne));
  }
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes) {
    throw std::invalid_argument(fmt::format("{}: a token has from {} to {} characters. {}", source,
                                            kMinTokenBytes, kMaxTokenBytes, kMakeOne));
  }
  return std::string(token);
}

std::string NewToken() {
  std::array<unsigned char, 32> bits{};
  if (RAND_bytes(bits.data(), bits.size()) != 1) {
    throw std::runtime_error("cannot draw a token: the system gives no random numbers");
  }
  return fmt::format("{:02x}", fmt::join(bits, ""));
}

std::optional<Denial> Authorize(const Tokens& tokens, std::string_view authorization, Role needed) {
  if (needed == Role::kAnyone || tokens.empty()) return std::nullopt;
  const std::string_view token = BearerOf(authorization);
  if (token.empty()) return Denial{.message = "the call has no token. " + RemedyFor(needed)};

  const Digest offered = DigestOf(token);
  const bool is_read = Matches(offered, tokens.read);
  const bool is_submit = Matches(offered, tokens.submit);
  const bool is_worker = Matches(offered, tokens.worker);
  if (!is_read && !is_submit && !is_worker) {
    return Denial{.message = "the coordinator does not know this token. " + RemedyFor(needed)};
  }
  if (needed == Role::kWorker ? is_worker : is_submit) return std::nullopt;
  if (needed == Role::kRead && is_read) return std::nullopt;
  const char* held = is_read ? "read" : "submit";
  return Denial{.is_known = true,
                .message = fmt::format("the {} token does not allow this call. {}",
                                       is_worker ? "worker" : held, RemedyFor(needed))};
}

}  // namespace tessera
