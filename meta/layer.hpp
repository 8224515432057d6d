#pragma once

namespace cistern::transport {}

// What exists, and who is in the job. It sees the names of the layers below.
namespace cistern::meta {
using namespace transport;
}
