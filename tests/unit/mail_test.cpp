// Tests the layout and the checksums of the records in a mailbox.
#include "engine/wire/mail.h"

#include <gtest/gtest.h>

#include "sim/random.h"

namespace weft::wire {
namespace {

// Makes a record of random bytes, with the checksum that `salt` gives it.
template <class T>
T sealed_record(sim::Random& random, std::uint64_t salt) {
  detail::Words<T> words;
  for (std::uint64_t& word : words) word = random.bits();
  auto record = std::bit_cast<T>(words);
  record.checksum = checksum_of(record, salt);
  return record;
}

template <class T>
class MailChecksum : public testing::Test {};
using MailRecords = testing::Types<MailedGrant, RingProgress>;
TYPED_TEST_SUITE(MailChecksum, MailRecords, );

TYPED_TEST(MailChecksum, ChangesWithAnyBitOfTheRecordOrOfTheSalt) {
  sim::Random random(1);
  const std::uint64_t salt = random.bits();
  const auto record = sealed_record<TypeParam>(random, salt);
  for (std::size_t bit = 0; bit < 8 * sizeof record; ++bit) {
    auto words = std::bit_cast<detail::Words<TypeParam>>(record);
    words[bit / 64] ^= std::uint64_t{1} << bit % 64;
    const auto changed = std::bit_cast<TypeParam>(words);
    EXPECT_NE(changed.checksum, checksum_of(changed, salt)) << "bit " << bit;
  }
  for (unsigned bit = 0; bit < 64; ++bit)
    EXPECT_NE(record.checksum, checksum_of(record, salt ^ std::uint64_t{1} << bit))
        << "bit " << bit;
}

TYPED_TEST(MailChecksum, FailsForAMailboxThatWasNeverWritten) {
  sim::Random random(1);
  for (int attempt = 0; attempt < 1000; ++attempt)
    ASSERT_NE(checksum_of(TypeParam{}, random.bits()), 0U);
}

TEST(Mail, AGrantDoesNotBecomeValidAgainWhenTheLowBitsOfItsEntryWrap) {
  sim::Random random(1);
  const std::uint64_t nonce = random.bits(), entry = 5;
  const auto grant = sealed_record<MailedGrant>(random, salt_of(nonce, entry));
  for (const unsigned bits : {6U, 16U, 32U}) {
    const std::uint64_t later = entry + (std::uint64_t{1} << bits);
    EXPECT_NE(grant.checksum, checksum_of(grant, salt_of(nonce, later)));
  }
}

TEST(Mail, RecordsHaveTheSizesTheProtocolSays) {
  EXPECT_EQ(sizeof(MailboxAddress), 32U);
  EXPECT_EQ(sizeof(MailedGrant), 48U);
  EXPECT_EQ(sizeof(RingProgress), 24U);
  EXPECT_EQ(sizeof(Mailbox), 64U * 48 + 4 * 24);
}

}  // namespace
}  // namespace weft::wire
