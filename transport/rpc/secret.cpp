#include "transport/rpc/secret.hpp"

#include <sodium.h>

namespace cistern::transport {
namespace {

static_assert(Secret::kSize == crypto_auth_KEYBYTES);

const unsigned char* raw(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

void initialise_sodium() {
  static const int status = ::sodium_init();
  if (status < 0) std::abort();
}

}  // namespace

std::string random_bytes(size_t count) {
  initialise_sodium();
  std::string bytes(count, '\0');
  ::randombytes_buf(bytes.data(), count);
  return bytes;
}

uint64_t random_number() {
  initialise_sodium();
  uint64_t number = 0;
  ::randombytes_buf(&number, sizeof number);
  return number;
}

Result<Secret> Secret::from_bytes(std::string key) {
  initialise_sodium();
  if (key.size() != kSize) return fail(EINVAL, "the job's secret has {} bytes, not {}", key.size(), kSize);
  return Secret(std::move(key));
}

std::string Secret::prove(std::string_view challenge) const {
  std::string proof(crypto_auth_BYTES, '\0');
  ::crypto_auth(reinterpret_cast<unsigned char*>(proof.data()), raw(challenge), challenge.size(), raw(key_));
  return proof;
}

bool Secret::accepts(std::string_view challenge, std::string_view proof) const {
  return proof.size() == crypto_auth_BYTES &&
         ::crypto_auth_verify(raw(proof), raw(challenge), challenge.size(), raw(key_)) == 0;
}

}  // namespace cistern::transport
