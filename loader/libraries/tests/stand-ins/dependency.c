// Stands in for amd_comgr, which the runtime imports.
const char *dependency_label(void) { return "unlabelled stand-in"; }
