#include "daemon/daemon.hpp"

int main(int argc, char** argv) { return cistern::daemon::run_daemon(argc, argv); }
