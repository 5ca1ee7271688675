# Build it with: rpmbuild -tb weft-0.1.0.tar.gz
# NVTX's headers come from the CUDA toolkit, unless the macro configure_options says otherwise.
Name:           weft
Version:        0.1.0
Release:        1%{?dist}
Summary:        NCCL network plugin for libfabric and AWS EFA
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64
BuildRequires:  gcc-c++ make libstdc++-static hwloc-devel sqlite-devel ncurses-devel
BuildRequires:  libfabric-devel >= 1.17
BuildRequires:  fmt-devel expected-devel cli11-devel json-devel

%global _configure ../../configure
%global _lto_cflags %{nil}

%description
The plugin, its tuner, and the weft command, which checks, watches and measures
them. NCCL loads the plugin without being asked.

%package ofi-names
Summary:        The library names of aws-ofi-nccl, for Weft
Requires:       %{name} = %{version}-%{release}

%description ofi-names
With these links, jobs that set NCCL_NET_PLUGIN to ofi or aws-ofi load Weft.

%prep
%setup -q

%build
mkdir -p build/release
cd build/release
%configure --with-nvtx --enable-ofi-names --enable-dependency-tracking %{?configure_options}
%make_build

%install
%make_install -C build/release

%files
%license LICENSE
%doc CHANGELOG.md README.md SECURITY.md docs examples
%{_bindir}/weft
%{_libdir}/libnccl-net.so
%{_libdir}/libnccl-*-weft.so
%{_mandir}/man1/weft*

%files ofi-names
%{_libdir}/libnccl-net-*ofi.so
