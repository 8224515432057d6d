#pragma once

namespace cistern {

// `cistern recover` for one cache: takes part in its job once more, without a mount, until all has drained.
int run_recovery(int argc, char** argv);

}  // namespace cistern
