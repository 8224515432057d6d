#pragma once

namespace cistern {

// `cistern mount` gives the daemon a socket as this descriptor, on which it says whether the mount is ready.
constexpr int kReadyDescriptor = 3;

int run_daemon(int argc, char** argv);

}  // namespace cistern
