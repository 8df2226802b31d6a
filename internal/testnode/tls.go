package testnode

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// TLS describes the listener that WithTLS adds. Its certificate is for
// localhost and 127.0.0.1.
type TLS struct {
	// Addr is the listener's host and port.
	Addr string
	// CAFile is the private authority that signed the server's and the client's certificates.
	CAFile string
	// CertFile and KeyFile identify a client whose common name is "guest".
	CertFile, KeyFile string
}

// TLS describes the node's TLS listener. It requires WithTLS.
func (n *Node) TLS() TLS {
	return TLS{
		Addr:     formatAddress(n.tlsPort),
		CAFile:   filepath.Join(n.host.dir, "ca.pem"),
		CertFile: filepath.Join(n.host.dir, "guest.pem"),
		KeyFile:  filepath.Join(n.host.dir, "guest.key"),
	}
}

func (n *Node) formatTLSConfig() []string {
	return []string{
		"listeners.ssl.1 = " + n.TLS().Addr,
		"ssl_options.cacertfile = " + n.TLS().CAFile,
		"ssl_options.certfile = " + filepath.Join(n.host.dir, "localhost.pem"),
		"ssl_options.keyfile = " + filepath.Join(n.host.dir, "localhost.key"),
		"ssl_options.verify = verify_peer",
		"ssl_options.fail_if_no_peer_cert = true",
	}
}

// writeCertificates writes NAME.pem and NAME.key for an authority, a server and a client.
func writeCertificates(dir string) error {
	var ca *x509.Certificate
	var caKey *ecdsa.PrivateKey
	for _, name := range []string{"ca", "localhost", "guest"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return err
		}
		cert := &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			NotBefore:             time.Now().Add(-time.Hour),
			NotAfter:              time.Now().AddDate(0, 0, 7),
			KeyUsage:              x509.KeyUsageDigitalSignature,
			BasicConstraintsValid: true,
		}
		if ca == nil {
			cert.IsCA, cert.KeyUsage = true, x509.KeyUsageCertSign
			ca, caKey = cert, key
		} else {
			cert.DNSNames, cert.IPAddresses = []string{name}, []net.IP{net.ParseIP(loopback)}
		}
		certDER, certErr := x509.CreateCertificate(rand.Reader, cert, ca, key.Public(), caKey)
		keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
		if err := errors.Join(certErr, keyErr,
			writePEM(filepath.Join(dir, name+".pem"), "CERTIFICATE", certDER),
			writePEM(filepath.Join(dir, name+".key"), "PRIVATE KEY", keyDER),
		); err != nil {
			return err
		}
	}
	return nil
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
