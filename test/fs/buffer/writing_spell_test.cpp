#include "fs/buffer/writing_spell.hpp"

#include "test/catch.hpp"

namespace cistern {

TEST_CASE("writes come before copies until they pause, and never for long") {
  WritingSpell spell;
  Instant now(1h);
  CHECK_FALSE(spell.has_precedence(now));
  spell.note_write(now);
  CHECK(spell.has_precedence(now + 1ms));
  CHECK_FALSE(spell.has_precedence(now += 20ms));
  for (int write = 0; write < 1100; ++write) spell.note_write(now += 1ms);
  CHECK_FALSE(spell.has_precedence(now));
  spell.note_write(now += 20ms);
  CHECK(spell.has_precedence(now));
}

}  // namespace cistern
