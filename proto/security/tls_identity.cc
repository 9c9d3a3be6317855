#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <initializer_list>
#include <memory>

#include "proto/security/credentials.h"

namespace caravan::proto {
namespace {

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Buffer = std::unique_ptr<BIO, decltype(&BIO_free)>;

// Certificates are valid from 1970 until RFC 5280's "no expiration" date, so neither a wrong clock nor age can break a
// link.
constexpr const char* kValidFrom = "19700101000000Z";
constexpr const char* kValidUntil = "99991231235959Z";

Key NewKey() {
  Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  CARAVAN_CHECK(key != nullptr);
  return key;
}

// The certificate is self-signed if `issuer` is null.
Certificate Certify(const std::string& name, EVP_PKEY* key, X509* issuer, EVP_PKEY* issuer_key,
                    std::initializer_list<std::pair<int, std::string>> extensions) {
  Certificate certificate(X509_new(), X509_free);
  X509* made = certificate.get();
  CARAVAN_CHECK(made != nullptr && X509_set_version(made, X509_VERSION_3) && X509_set_pubkey(made, key) &&
                ASN1_INTEGER_set(X509_get_serialNumber(made), issuer == nullptr ? 1 : 2) &&
                ASN1_TIME_set_string_X509(X509_getm_notBefore(made), kValidFrom) &&
                ASN1_TIME_set_string_X509(X509_getm_notAfter(made), kValidUntil) &&
                X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                           reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
                X509_set_issuer_name(made, X509_get_subject_name(issuer == nullptr ? made : issuer)));
  for (const auto& [kind, value] : extensions) {
    X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str());
    CARAVAN_CHECK(extension != nullptr && X509_add_ext(made, extension, -1));
    X509_EXTENSION_free(extension);
  }
  CARAVAN_CHECK(X509_sign(made, issuer_key, EVP_sha256()) > 0);
  return certificate;
}

template <class Write, class... Arguments>
std::string Pem(Write write, Arguments... arguments) {
  const Buffer buffer(BIO_new(BIO_s_mem()), BIO_free);
  CARAVAN_CHECK(write(buffer.get(), arguments...) == 1);
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(buffer.get(), &text);
  return {text, size};
}

// The empty pass phrase keeps OpenSSL from asking for one at the terminal.
template <class Read>
auto Parse(Read read, const std::string& pem) {
  return read(Buffer(BIO_new_mem_buf(pem.c_str(), -1), BIO_free).get(), nullptr, nullptr, std::string().data());
}

}  // namespace

TlsIdentity TlsIdentity::Generate() {
  const Key authority_key = NewKey();
  const Key key = NewKey();
  const Certificate authority =
      Certify("caravan cluster " + Secret::Generate().text().substr(0, 16), authority_key.get(), nullptr,
              authority_key.get(), {{NID_basic_constraints, "critical,CA:TRUE"}, {NID_key_usage, "keyCertSign"}});
  const Certificate certificate =
      Certify(kName, key.get(), authority.get(), authority_key.get(),
              {{NID_subject_alt_name, std::string("DNS:") + kName}, {NID_ext_key_usage, "serverAuth,clientAuth"}});
  return {.authority = Pem(PEM_write_bio_X509, authority.get()),
          .certificate = Pem(PEM_write_bio_X509, certificate.get()),
          .key = Pem(PEM_write_bio_PrivateKey, key.get(), nullptr, nullptr, 0, nullptr, nullptr)};
}

bool TlsIdentity::IsValid() const {
  const Certificate issuer(Parse(PEM_read_bio_X509, authority), X509_free);
  const Certificate own(Parse(PEM_read_bio_X509, certificate), X509_free);
  const Key own_key(Parse(PEM_read_bio_PrivateKey, key), EVP_PKEY_free);
  const bool valid = issuer && own && own_key && X509_check_private_key(own.get(), own_key.get()) == 1 &&
                     X509_verify(own.get(), X509_get0_pubkey(issuer.get())) == 1;
  ERR_clear_error();
  return valid;
}

}  // namespace caravan::proto
