// Finds the drivers of a loader that has no layers, and has loaded us from OCL_ICD_FILENAMES.
#pragma once

// `loader` is an address in the loader's code.
void follow_loader(const void *loader);
