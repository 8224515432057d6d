#include "daemon/daemon.hpp"

int main(int argc, char** argv) { return cistern::run_daemon(argc, argv); }
