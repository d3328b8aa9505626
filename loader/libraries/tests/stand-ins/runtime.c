// Stands in for the HIP runtime. The tests overwrite the label in each copy that they install.
extern const char *dependency_label(void);

int hipInit(unsigned flags) { return flags; }
const char *label(void) { return "unlabelled stand-in"; }
const char *imported_label(void) { return dependency_label(); }
