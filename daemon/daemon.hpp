#pragma once

namespace cistern {

int run_daemon(int argc, char** argv);

}  // namespace cistern
